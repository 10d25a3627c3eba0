#include "help.h"

#include <ctype.h>
#include <string.h>

#define PUBLISHED                                                                                  \
    "MODEL is ORG/NAME on the Hugging Face Hub, such a model's folder, a FILE.gguf or a "          \
    "FILE.onnx."
#define RUN_OR_MODEL "RUN is a folder that 'scull train' wrote. " PUBLISHED "\n"
#define MODELS                                                                                     \
    PUBLISHED " To train from scratch, it is mlp, resnet8, resnet18, gpt-mini, gpt2 or ctr, with " \
              "optional sizes as in mlp:hidden=256x64,dropout=0.\n"
#define DATA                                                                                       \
    "DATA is a CSV, TSV or xlsx table; text or JSON Lines; a folder of images, with a subfolder "  \
    "for each class; a folder of IDX files; or an npz or safetensors file, or a folder of npy "    \
    "files, with the arrays 'input' and 'target'.\n"

static const command commands[] = {
    {"train", MODEL_OPTION, "--model MODEL --data DATA --out RUN",
     "train or fine-tune a model, and keep it in a folder",
     "  scull train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 8 "
     "--out run\n"
     "  scull train --model distilbert/distilbert-base-uncased --data reviews.csv --out sentiment\n"
     "  scull train --model timm/resnet18.a1_in1k --data photos/ --holdout 0.2 --out pictures\n"
     "  scull train --model ctr --data flights.csv --target late --holdout 0.1 --out late\n"
     "  scull train --model net.onnx --data data.npz --validation 0.1 --patience 3 --out net\n"
     "  scull train --out run --resume\n",
     MODELS DATA "Each model has its own defaults, and a run starts by printing them. A GLOB is a "
                 "shell pattern for the names of parameters; give several with commas between "
                 "them. Ctrl-C saves and stops.\n"},
    {"preview", ONE_MODEL, "RUN|MODEL --data DATA",
     "show what the model will be fed, and train nothing",
     "  scull preview HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl\n"
     "  scull preview ctr --data flights.csv --target late\n",
     MODELS "In text, ⟦ ⟧ marks the tokens that are learnt. --json prints a line for each "
            "sample.\n"},
    {"eval", ONE_MODEL, "RUN|MODEL --data DATA", "measure a model on labelled data",
     "  scull eval sentiment --data reviews.csv\n"
     "  scull eval late --data flights.csv --threshold 0.3\n",
     RUN_OR_MODEL DATA "Of IDX files, the test split is used.\n"},
    {"predict", ONE_MODEL, "RUN|MODEL --data DATA --out FILE", "write a prediction for each sample",
     "  scull predict late --data tomorrow.csv --out delays.csv\n"
     "  scull predict pictures --data new/ --out classes.csv\n"
     "  scull predict run --data chats.jsonl --out answers.jsonl --tokens 40\n",
     RUN_OR_MODEL DATA
     "The data needs no target. A language model answers each prompt, into a FILE.jsonl.\n"},
    {"generate", ONE_MODEL, "RUN|MODEL --prompt TEXT",
     "answer a prompt, or continue a text, with a language model",
     "  scull generate run --prompt 'Hello' --temperature 0.8 --top-k 20\n",
     RUN_OR_MODEL "The same options give the same text. A control character, or a byte that is "
                  "not UTF-8, is shown as \\xNN. An ONNX file needs --tokenizer.\n"},
    {"chat", ONE_MODEL, "RUN|MODEL", "talk with a language model",
     "  scull chat run --system 'Be brief.'\n",
     RUN_OR_MODEL "Each line of standard input is a message. Ctrl-D ends the conversation.\n"},
    {"export", ONE_MODEL, "RUN|MODEL --out FILE | --hf FOLDER | --adapter FOLDER|FILE.gguf",
     "write a model for other programs",
     "  scull export run --hf tuned                 # for Transformers\n"
     "  scull export run --adapter adapter          # for PEFT\n"
     "  scull export run --out tuned.gguf           # for llama.cpp\n"
     "  scull export late --out late.onnx           # for ONNX Runtime\n",
     RUN_OR_MODEL "A model that came from an ONNX file keeps its inputs, outputs, names and "
                  "metadata.\n"},
    {"report", ONE_MODEL, "RUN",
     "write a page with a run's curves, confusion matrix, memory and time",
     "  scull report late --out tuesday.html\n",
     "The page needs no other file. All but the curves and metrics is measured now, on the run's "
     "data.\n"},
    {"inspect", ONE_MODEL, "RUN|MODEL",
     "list the parameters, what is trained, and a step's kernels and memory",
     "  scull inspect resnet8 --batch 256 --freeze 'layer1.*'\n"
     "  scull inspect net.onnx --data data.npz\n",
     MODELS "With no --data, a built-in model has the sizes of its workload in 'scull bench'.\n"},
    {"bench", MANY_MODELS, "WORKLOAD...", "time whole training steps",
     "  scull bench mlp ctr:rows=1000 --threads 2\n"
     "  scull bench net.onnx --data data.npz --batch 16 --profile\n",
     "WORKLOAD is mlp, resnet8, resnet18, gpt-mini, gpt2, ctr or ctr-large, with optional sizes; "
     "or kernels, for the speed of each core kernel beside memcpy's.\n"
     "With --data it is any model that 'scull train' takes, and the data's first batch is timed. "
     "The options for the data, the loss, the optimizer and what is trained apply only then.\n"},
    {"devices", NO_MODEL, "", "list the devices, or check one",
     "  scull devices\n"
     "  scull devices --check cpu --cases 'relu*|softmax in f16'\n",
     "--check runs every op on a device and compares it with 'ref'. It says which ops are native, "
     "decomposed, on the CPU or wrong, and fails if any is wrong.\n"},
};
static const command *const commands_end = commands + sizeof commands / sizeof *commands;

static const scull_setting check_options[] = {
    {sizeof(scull_setting), "check", "NAME",
     "check the device of this name, or the plug-in at this path"},
    {sizeof(scull_setting), "cases", "GLOB",
     "check only the cases that match CASE or 'CASE in TYPE'; give several with | between them"},
    {sizeof(scull_setting), "quick", NULL,
     "leave the unfused and the decomposed runs out of the check"},
};

static const scull_setting own_options[] = {
    {sizeof(scull_setting), "device", "NAME[,NAME...]",
     "the device, or one for each replica; cpu by default, and 'scull devices' lists the others"},
    {sizeof(scull_setting), "timeout", "SECONDS",
     "how long another replica may be silent before the job fails; 120 by default"},
    {sizeof(scull_setting), "no-fallback", NULL,
     "fail where the device lacks a kernel, and do not run it on the CPU"},
    {sizeof(scull_setting), "tf32", NULL, "let a GPU multiply f32 matrices in TF32"},
    {sizeof(scull_setting), "threads", "N",
     "the number of CPU threads of each replica; by default its share of the cores"},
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
                                               {"early-stopping", "patience"},
                                               {"max-length", "context"},
                                               {"max-seq-length", "context"},
                                               {"sequence-length", "context"},
                                               {"max-grad-norm", "clip"},
                                               {"gradient-accumulation-steps", "micro-batch"},
                                               {"per-device-train-batch-size", "batch"},
                                               {"num-train-epochs", "epochs"},
                                               {"max-new-tokens", "tokens"},
                                               {"dataset", "data"},
                                               {"bf16", "precision"},
                                               {"fp16", "precision"},
                                               {"finetune", "train"},
                                               {"fine-tune", "train"}};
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

/* ---- Printing ------------------------------------------------------------------------------ */

enum { WIDTH = 100, HELP_COLUMN = 28 };

/* Names have a space on each side. An option that no group names goes with the last. */
static const struct {
    const char *title, *names;
} groups[] = {
    {"Main options",
     " model data out hf adapter prompt samples seconds profile check cases quick "},
    {"Length and batch size", " epochs steps batch micro-batch memory no-shuffle "},
    {"Evaluation and early stopping", " test holdout validation eval-every keep-best patience "
                                      "best-by positive threshold "},
    {"Optimizer and learning rate", " optimizer lr schedule warmup momentum nesterov betas "
                                    "weight-decay no-decay clip lazy "},
    {"Fine-tuning", " init new-head train freeze lora lora-alpha lora-target "},
    {"Quantization", " quantize "},
    {"Task and loss", " task loss huber-delta class-axis ignore-label label-smoothing "
                      "class-weights dpo-beta "},
    {"Checkpoints", " save-every stop-after resume "},
    {"Sampling", " tokens temperature top-k top-p min-p repetition-penalty stop "},
    {"Tables and text files", " target text numeric categorical drop id sheet test-sheet encoding "
                              "decimal date-order holdout-group holdout-time "},
    {"Tokens and chats", " context tokenizer template system end-token "},
    {"Images", " image-size interpolation center-crop mean std augment skip-unreadable "},
    {"ONNX files", " as-parameter as-constant keep "},
    {"Devices and precision", " device threads precision tf32 loss-scale loss-scale-every "
                              "no-fallback "},
    {"Replicas", " shard reduce timeout "},
    {"General", ""},
};
enum { GROUPS = sizeof groups / sizeof *groups };

/* Where an option means something narrower than in other commands. */
static const struct {
    const char *command;
    scull_setting option;
} meanings[] = {
    {"train", {.name = "out", "RUN", "the folder for the run's weights, checkpoints and metrics"}},
    {"predict", {.name = "out", "FILE", "the .csv, .npz or .jsonl file to write"}},
    {"export",
     {.name = "out", "FILE", "write the model, with its adapters merged in, as .onnx or .gguf"}},
    {"report", {.name = "out", "FILE", "the page to write; RUN/report.html by default"}},
    {"report", {.name = "data", "DATA", "the run's data, if it has moved"}},
};

static bool is_among(const char *name, const char *names) {
    char spaced[LONGEST_WORD + 3];
    snprintf(spaced, sizeof spaced, " %s ", name);
    return strstr(names, spaced);
}

static size_t group_of(const char *name) {
    size_t group = 0;
    while (group < GROUPS - 1 && !is_among(name, groups[group].names)) group++;
    return group;
}

/* Every job takes the options of a device, so that a script can pass them to all alike. */
static bool is_listed(const command *c, const char *name) {
    if (!strcmp(name, "model")) return c->takes == MODEL_OPTION;
    if (!strcmp(name, "timeout")) return is_among(c->name, " train eval predict bench ");
    return !is_among(name, " device no-fallback tf32 ") || !is_among(c->name, " preview export ");
}

/* Breaks a line at its spaces. The cursor is at the column `indent`. */
static void print_wrapped(const char *text, size_t length, int indent) {
    for (size_t room = (size_t)(WIDTH - indent); length > room;) {
        const char *space = text + room;
        while (space > text && *space != ' ') space--;
        if (*space != ' ') break;
        printf("%.*s\n%*s", (int)(space - text), text, indent, "");
        length -= (size_t)(space + 1 - text);
        text = space + 1;
    }
    printf("%.*s\n", (int)length, text);
}

static void print_option(const command *c, const scull_setting *option) {
    for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++)
        if (!strcmp(meanings[i].command, c->name) && !strcmp(meanings[i].option.name, option->name))
            option = &meanings[i].option;
    int used = printf("  --%s%s%s", option->name, option->value ? " " : "",
                      option->value ? option->value : "");
    if (used > HELP_COLUMN - 2) putchar('\n'), used = 0;
    printf("%*s", HELP_COLUMN - used, "");
    print_wrapped(option->help, strlen(option->help), HELP_COLUMN);
}

void print_commands(FILE *to) {
    fprintf(to, "Scull %s trains and fine-tunes neural networks.\n\n", scull_version());
    fputs("Examples:\n"
          "  scull train --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 8 "
          "--out run\n"
          "  scull chat run\n\n"
          "Usage: scull COMMAND [options]\n\n",
          to);
    for (const command *c = commands; c < commands_end; c++)
        fprintf(to, "  %-9s %s\n", c->name, c->summary);
    fputs("\n'scull COMMAND --help' has a command's examples and options. The exit status is 0\n"
          "when done, 1 after a failure and 2 for wrong usage.\n",
          to);
}

void print_help(const command *c) {
    printf("scull %s: %s\n\nExamples:\n%s\nUsage: scull %s %s%s[options]\n", c->name, c->summary,
           c->examples, c->name, c->arguments, *c->arguments ? " " : "");
    for (const char *line = c->details, *end; (end = strchr(line, '\n')); line = end + 1) {
        putchar('\n');
        print_wrapped(line, (size_t)(end - line), 0);
    }
    for (size_t group = 0; group < GROUPS; group++) {
        const scull_setting *option;
        for (int64_t i = 0, shown = 0; (option = option_of(c, i)); i++) {
            if (group_of(option->name) != group || !is_listed(c, option->name)) continue;
            if (!shown++) printf("\n%s:\n", groups[group].title);
            print_option(c, option);
        }
    }
}
