#include "help.h"

#include <ctype.h>
#include <string.h>

#define PUBLISHED                                                                                  \
    "MODEL is ORG/NAME on the Hugging Face Hub, such a model's folder, a FILE.gguf or a "          \
    "FILE.onnx.\n"
#define MODELS                                                                                     \
    PUBLISHED                                                                                      \
    "It may also be mlp, resnet8, resnet18, gpt-mini, gpt2 or ctr, with optional sizes:\n"         \
    "mlp:hidden=256x64,dropout=0.\n"
#define DATA                                                                                       \
    "DATA is a CSV or TSV table; text or JSON Lines; a folder of images, with a subfolder\n"       \
    "for each class; a folder of IDX files; or an npz or safetensors file, or a folder of\n"       \
    "npy files, with the arrays 'input' and 'target'.\n"

static const command commands[] = {
    {"train", MODEL_OPTION, "--model MODEL --data DATA --out RUN",
     "train a model, and keep it in a folder",
     MODELS DATA
     "A model's defaults train it well, and a run starts by printing them. A GLOB is\n"
     "a shell pattern for parameters' names; give several with commas, or again.\n"
     "Ctrl-C saves and stops.\n\n"
     "  scull train --model mlp --data fashion-mnist/ --epochs 10 --out run\n"
     "  scull train --model ctr --data flights.csv --target late --holdout 0.1 --out run\n"
     "  scull train --model distilbert/distilbert-base-uncased --data reviews.csv --out run\n"
     "  scull train --model gpt-mini --data book.txt --holdout 0.02 --out run\n"
     "  scull train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 8 \\\n"
     "      --out run\n"
     "  scull train --model resnet.onnx --data photos/ --new-head --augment crop,flip \\\n"
     "      --holdout 0.2 --keep-best --patience 3 --out run\n"
     "  scull train --out run --resume\n"},
    {"preview", ONE_MODEL, "MODEL|RUN --data DATA",
     "show what the model will be fed, and train nothing",
     MODELS
     "In text, ⟦ ⟧ marks the tokens that are learnt. --json prints a line for each sample.\n\n"
     "  scull preview HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl\n"},
    {"eval", ONE_MODEL, "RUN|MODEL --data DATA", "measure a trained model on some data",
     PUBLISHED DATA "Of IDX files, the test split is used.\n\n  scull eval run --data test.npz\n"},
    {"predict", ONE_MODEL, "RUN|MODEL --data DATA --out FILE.npz|FILE.csv|FILE.jsonl",
     "write a prediction for each sample",
     PUBLISHED DATA
     "No target is needed. A language model answers each prompt, into a FILE.jsonl.\n\n"
     "  scull predict run --data new.npz --out predictions.csv\n"
     "  scull predict run --data photo.jpg --out prediction.csv\n"
     "  scull predict run --data prompts.jsonl --out answers.jsonl\n"},
    {"generate", ONE_MODEL, "RUN|MODEL --prompt TEXT",
     "continue a text, or answer it, with a language model",
     PUBLISHED
     "The same options give the same text. A control character, or a byte that is not UTF-8, is\n"
     "shown as \\xNN. An ONNX file needs --tokenizer.\n\n"
     "  scull generate run --prompt 'In the beginning' --temperature 0.8 --top-k 20\n"},
    {"chat", ONE_MODEL, "RUN|MODEL", "talk with a language model",
     PUBLISHED "Each line of standard input is a message. Ctrl-D ends the conversation.\n\n"
               "  scull chat run --system 'Be brief.'\n"},
    {"export", ONE_MODEL,
     "RUN|MODEL --out FILE.gguf|FILE.onnx | --hf FOLDER | --adapter FOLDER|FILE.gguf",
     "write a model for other programs",
     "An ONNX file keeps its inputs, outputs, names and metadata.\n\n"
     "  scull export run --hf tuned\n"
     "  scull export run --out tuned.gguf\n"
     "  scull export run --adapter adapter.gguf\n"
     "  scull export run --out tuned.onnx\n"
     "  scull export run --adapter adapter\n"},
    {"report", ONE_MODEL, "RUN", "write a page about a run: its curves, confusion, memory and time",
     "The page is RUN/report.html, and needs no other file. All but the curves and metrics is "
     "measured\n"
     "now, on the run's data; give --data if that has moved.\n\n"
     "  scull report run --out tuesday.html\n"},
    {"inspect", ONE_MODEL, "MODEL|RUN",
     "show the parameters, what is trained, the plan and its memory",
     MODELS "With no --data it has the sizes of its workload in 'scull bench'.\n\n"
            "  scull inspect resnet8 --batch 256 --freeze 'layer1.*'\n"},
    {"bench", MANY_MODELS, "WORKLOAD...", "time whole training steps",
     "WORKLOAD is mlp, resnet8, resnet18, gpt-mini, gpt2, ctr or ctr-large, with optional\n"
     "sizes; or kernels, for the speed of each core kernel beside memcpy's. With --data it is\n"
     "any model that 'scull train' takes, with those options, and the data's first batch is "
     "timed.\n\n"
     "  scull bench net.onnx --data data.npz --batch 64 --profile\n"
     "  scull bench mlp resnet8 ctr:rows=1000000 --threads 2\n"},
    {"devices", NO_MODEL, "", "list the devices, or check one",
     "--check runs every op on a device and compares it with 'ref'. It says which ops are native,\n"
     "decomposed, on the CPU or wrong, and fails if any is wrong.\n\n"
     "  scull devices --json\n"
     "  scull devices --check opencl:0 --cases 'conv*|* in f16'\n"},
};
static const command *const commands_end = commands + sizeof commands / sizeof *commands;

static const scull_setting check_options[] = {
    {sizeof(scull_setting), "check", "NAME", "check this device: a name, or a plug-in's path"},
    {sizeof(scull_setting), "cases", "GLOB", "only these cases, or 'CASE in TYPE'; several with |"},
    {sizeof(scull_setting), "quick", NULL, "leave out the unfused and the decomposed runs"},
};

static const scull_setting own_options[] = {
    {sizeof(scull_setting), "device", "NAME[,NAME...]",
     "a replica on each; cpu by default; see 'scull devices'"},
    {sizeof(scull_setting), "timeout", "SECONDS",
     "for which a replica may be silent; 120 by default"},
    {sizeof(scull_setting), "no-fallback", NULL, "fail where the device would need the CPU's help"},
    {sizeof(scull_setting), "tf32", NULL, "let a GPU multiply f32 matrices in TF32"},
    {sizeof(scull_setting), "threads", "N", "of each replica; by default, its share of the cores"},
    {sizeof(scull_setting), "json", NULL, "print the results as JSON"},
    {sizeof(scull_setting), "help", NULL, "print this help"},
};

const command *find_command(const char *name) {
    for (const command *c = commands; c < commands_end; c++)
        if (!strcmp(c->name, name)) return c;
    return NULL;
}

const scull_setting *option_of(const command *c, int64_t index) {
    int64_t settings = 0, own = sizeof own_options / sizeof *own_options;
    while (scull_setting_of(c->name, settings)) settings++;
    if (index < settings) return scull_setting_of(c->name, index);
    int64_t checks = sizeof check_options / sizeof *check_options;
    if (!settings && index < checks) return &check_options[index];
    index -= settings ? settings : checks - 2; /* --check stands for --device, and is alone */
    return index < own ? &own_options[index] : NULL;
}

enum { LONGEST_WORD = 40 };

/* Letters to add, drop, change or swap with a neighbour. Both are LONGEST_WORD at most. */
static size_t edits_between(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t edits[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t *least = &edits[i][j];
            *least = i && j ? edits[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1])
                            : i + j;
            if (i && edits[i - 1][j] < *least) *least = edits[i - 1][j] + 1;
            if (j && edits[i][j - 1] < *least) *least = edits[i][j - 1] + 1;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] &&
                edits[i - 2][j - 2] < *least)
                *least = edits[i - 2][j - 2] + 1;
        }
    }
    return edits[a_length][b_length];
}

static const char *name_of(const command *c, int64_t index) {
    if (c) return option_of(c, index) ? option_of(c, index)->name : NULL;
    return commands + index < commands_end ? commands[index].name : NULL;
}

/* A near spelling comes first. Failing that, a name that the word is part of, or has as a part. */
const char *likely_meant(const command *c, const char *word) {
    static const char *const elsewhere[][2] = {{"learning-rate", "lr"},
                                               {"early-stopping", "patience"}};
    char typed[LONGEST_WORD + 1];
    word += strspn(word, "-");
    size_t length = strcspn(word, "="), fewest = 1 + (length + 1) / 4;
    if (length > LONGEST_WORD) return NULL;
    snprintf(typed, sizeof typed, "%.*s", (int)length, word);
    for (char *at = typed; (at = strchr(at, '_'));) *at = '-';
    for (size_t i = 0; i < sizeof elsewhere / sizeof *elsewhere; i++)
        if (!strcmp(typed, elsewhere[i][0]))
            length = (size_t)snprintf(typed, sizeof typed, "%s", elsewhere[i][1]), fewest = 1;
    const char *nearest = NULL, *related = NULL, *name;
    for (int64_t i = 0; (name = name_of(c, i)); i++) {
        size_t own = strlen(name),
               edits = own > LONGEST_WORD ? own : edits_between(typed, length, name, own);
        if (edits < fewest) nearest = name, fewest = edits;
        if (!related && length > 2 && own > 2 && (strstr(name, typed) || strstr(typed, name)))
            related = name;
    }
    return nearest ? nearest : related;
}

void print_commands(FILE *to) {
    fprintf(to, "Scull %s trains neural networks.\n\nUsage: scull COMMAND [options]\n\n",
            scull_version());
    for (const command *c = commands; c < commands_end; c++)
        fprintf(to, "  %-9s %s\n", c->name, c->summary);
    fputs("\n'scull COMMAND --help' says more. The exit status is 0 when done, 1 after a failure\n"
          "and 2 for wrong usage.\n",
          to);
}

void print_help(const command *c) {
    enum { COLUMN = 28 };
    printf("scull %s: %s\n\nUsage: scull %s %s%s[options]\n\n%s\nOptions:\n", c->name, c->summary,
           c->name, c->arguments, *c->arguments ? " " : "", c->details);
    const scull_setting *option;
    for (int64_t i = 0; (option = option_of(c, i)); i++) {
        if (!strcmp(option->name, "model") && c->takes != MODEL_OPTION) continue;
        int used = printf("  --%s %s", option->name, option->value ? option->value : "");
        if (used >= COLUMN) putchar('\n');
        printf("%*s%s\n", used >= COLUMN ? COLUMN : COLUMN - used, "", option->help);
    }
}
