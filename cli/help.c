#include "help.h"

#include <string.h>

#define MODELS                                                                                     \
    "MODEL is a FILE.onnx, or mlp, resnet8, resnet18, gpt-mini, gpt2 or ctr, with optional "       \
    "sizes:\n"                                                                                     \
    "mlp:hidden=256x64,dropout=0.\n"
#define DATA                                                                                       \
    "DATA is a CSV or TSV table; text or JSON Lines; a folder of IDX files; or an npz or "         \
    "safetensors\n"                                                                                \
    "file, or a folder of npy files, with the arrays 'input' and 'target'.\n"

static const command commands[] = {
    {"train", "--model MODEL --data DATA --out RUN", "train a model, and keep it in a folder",
     MODELS DATA
     "A model's defaults train it well, and a run starts by printing them. A GLOB is\n"
     "a shell pattern for parameters' names; give several with commas, or again.\n"
     "Ctrl-C saves and stops.\n\n"
     "  scull train --model mlp --data fashion-mnist/ --epochs 10 --out run\n"
     "  scull train --model ctr --data flights.csv --target late --holdout 0.1 --out run\n"
     "  scull train --model gpt-mini --data book.txt --holdout 0.02 --out run\n"
     "  scull train --model lm.onnx --tokenizer tokenizer.json --data chats.jsonl --lora 8 \\\n"
     "      --out run\n"
     "  scull train --out run --resume\n"},
    {"eval", "RUN|FILE.onnx --data DATA", "measure a trained model on some data",
     DATA "Of IDX files, the test split is used.\n\n  scull eval run --data test.npz\n"},
    {"predict", "RUN|FILE.onnx --data DATA --out FILE.npz|FILE.csv",
     "write a prediction for each item",
     DATA "No target is needed.\n\n  scull predict run --data new.npz --out predictions.csv\n"},
    {"generate", "RUN|FILE.onnx --prompt TEXT",
     "continue a text, or answer it, with a language model",
     "The same options give the same text. A control character, or a byte that is not UTF-8, is\n"
     "shown as \\xNN. An ONNX file needs --tokenizer.\n\n"
     "  scull generate run --prompt 'In the beginning' --temperature 0.8 --top-k 20\n"},
    {"export", "RUN --out FILE.onnx", "write a run's model as an ONNX file",
     "The file keeps its inputs, outputs, names and metadata.\n\n"
     "  scull export run --out tuned.onnx\n"
     "  scull export run --adapter adapter\n"},
    {"inspect", "MODEL|RUN", "show the parameters, what is trained, the plan and its memory",
     MODELS "With no --data it has the sizes of its workload in 'scull bench'.\n\n"
            "  scull inspect resnet8 --batch 256 --freeze 'layer1.*'\n"},
    {"bench", "WORKLOAD...", "time whole training steps",
     "WORKLOAD is mlp, resnet8, resnet18, gpt-mini, gpt2, ctr or ctr-large, with optional\n"
     "sizes; or kernels, for the speed of each core kernel beside memcpy's. With --data it is\n"
     "any model that 'scull train' takes, with those options, and the data's first batch is "
     "timed.\n\n"
     "  scull bench net.onnx --data data.npz --batch 64 --profile\n"
     "  scull bench mlp resnet8 ctr:rows=1000000 --threads 2\n"},
    {"devices", "", "list the devices, or check one",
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
        if (!strcmp(option->name, "model") && !strstr(c->arguments, "--model")) continue;
        int used = printf("  --%s %s", option->name, option->value ? option->value : "");
        if (used >= COLUMN) putchar('\n');
        printf("%*s%s\n", used >= COLUMN ? COLUMN : COLUMN - used, "", option->help);
    }
}
