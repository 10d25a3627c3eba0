/* main.c: the scull command. It turns arguments into a job's settings, and prints what happens. */
#include "answers.h"
#include "devices.h"
#include "help.h"
#include "progress.h"
#include "replicas.h"
#include "system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_THREADS = 1024 };

typedef struct argument {
    const char *name; /* NULL for one that is no option */
    const char *value;
} argument;

typedef struct invocation {
    const command *command;
    argument *arguments; /* for the job */
    int argument_count, model_count;
    scull_options options;
    double timeout;
    bool wants_json, wants_help;
    bool is_silent; /* a replica other than the first */
    complaint complaint;
    progress_bar bar;
    answers answers;
    double started_at; /* by seconds_now: the process, then each later job */
} invocation;

/* Until the first batch nothing can be lost, so a signal may end the process at once. */
static bool on_progress(void *user, const scull_progress *progress) {
    invocation *call = user;
    if (!progress->items) catch_interrupts();
    bool streams = call->answers.streams && !strcmp(progress->phase, "generate");
    if (streams) print_piece(&call->answers, progress->text);
    if (!streams && !call->is_silent) show_progress(&call->bar, progress);
    return !is_interrupted();
}

static void on_notice(void *user, const char *text) {
    invocation *call = user;
    interrupt_line(&call->answers);
    print_message(&call->bar, "", text);
}

/* While it waits for the user, nothing can be lost. */
static const char *on_next_message(void *user) {
    release_interrupts();
    return is_interrupted() ? NULL : read_message(&((invocation *)user)->answers);
}

/* It is told later, once for all replicas. */
static int wrong_usage(invocation *call, const char *subject, const char *fault) {
    snprintf(call->complaint.text, sizeof call->complaint.text,
             "'%.200s' %s; see 'scull %s%s--help'", subject, fault,
             call->command ? call->command->name : "", call->command ? " " : "");
    call->complaint.status = SCULL_ERR_USAGE;
    return WRONG_USAGE;
}

static int unknown_word(invocation *call, const char *word) {
    const char *meant = likely_meant(call->command, word);
    char fault[128];
    snprintf(fault, sizeof fault, "is no %s%s%s%s",
             call->command ? "option of this command" : "command",
             !meant          ? ""
             : call->command ? " (did you mean --"
                             : " (did you mean ",
             meant ? meant : "", meant ? "?)" : "");
    return wrong_usage(call, word, fault);
}

static int stray_word(invocation *call, const char *word) {
    const command *c = call->command;
    char fault[192];
    snprintf(fault, sizeof fault, "is one argument too many for 'scull %s%s%s'", c->name,
             *c->arguments ? " " : "", c->arguments);
    return wrong_usage(call, word, fault);
}

static int exit_status(invocation *call, const scull_context *context, scull_status status) {
    if (status == SCULL_OK) return DONE;
    const char *reason = call->complaint.status          ? call->complaint.text
                         : status == SCULL_ERR_CANCELLED ? "interrupted"
                                                         : scull_error(context);
    if (!*reason && status == SCULL_ERR_MEMORY) reason = scull_error(NULL);
    if (!*reason) reason = "a call of the device failed, and gave no reason";
    if (!call->is_silent) print_message(&call->bar, "scull: ", reason);
    return status == SCULL_ERR_USAGE ? WRONG_USAGE : FAILED;
}

/* ---- Arguments ----------------------------------------------------------------------------- */

/* word: "--name" or "--name=value". */
static const scull_setting *find_option(const command *c, const char *word) {
    if (!strcmp(word, "-h")) word = "--help";
    size_t length = strcspn(word, "=") - 2;
    const scull_setting *option;
    for (int64_t i = 0; word[1] == '-' && (option = option_of(c, i)); i++)
        if (strlen(option->name) == length && !strncmp(option->name, word + 2, length))
            return option;
    return NULL;
}

static int take_option(invocation *call, const char *name, const char *value) {
    if (!strcmp(name, "json")) {
        call->wants_json = true;
    } else if (!strcmp(name, "help")) {
        call->wants_help = true;
    } else if (!strcmp(name, "device")) {
        call->options.device = value;
    } else if (!strcmp(name, "no-fallback")) {
        call->options.no_fallback = true;
    } else if (!strcmp(name, "tf32")) {
        call->options.tf32 = true;
    } else if (!strcmp(name, "timeout") && value) {
        char *end;
        call->timeout = strtod(value, &end);
        if (*end || !(call->timeout > 0))
            return wrong_usage(call, value, "is no time for --timeout, which is seconds above 0");
    } else if (!strcmp(name, "threads") && value) {
        char *end;
        call->options.threads = strtoll(value, &end, 10);
        if (*end || call->options.threads < 1 || call->options.threads > MOST_THREADS)
            return wrong_usage(call, value, "is no count for --threads, which is from 1 to 1024");
    } else {
        call->arguments[call->argument_count++] = (argument){name, value};
    }
    return DONE;
}

static const char *value_of(const invocation *call, const char *name) {
    for (const argument *a = call->arguments; a < call->arguments + call->argument_count; a++)
        if (a->name && !strcmp(a->name, name)) return a->value;
    return NULL;
}

/* Someone who names two files means both, where a second number or model corrects the first. */
static bool names_a_file(const scull_setting *option) {
    static const char *const kinds[] = {"DATA", "PATH", "FILE", "FILE|RUN", "FOLDER"};
    for (size_t i = 0; option->value && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(option->value, kinds[i])) return true;
    return false;
}

static int parse_arguments(invocation *call, char **words) {
    bool takes_many = call->command->takes == MANY_MODELS;
    bool takes_one = call->command->takes == ONE_MODEL;
    for (; *words && !call->wants_help; words++) {
        const char *word = *words;
        if (word[0] != '-') {
            if (!takes_many && (!takes_one || call->model_count)) return stray_word(call, word);
            call->arguments[call->argument_count++] = (argument){NULL, word};
            call->model_count++;
            continue;
        }
        const scull_setting *option = find_option(call->command, word);
        if (!option) return unknown_word(call, word);
        const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
        if (value && !option->value) return wrong_usage(call, word, "takes no value");
        if (!value && option->value) {
            value = *++words;
            if (!value || !strncmp(value, "--", 2)) return wrong_usage(call, word, "needs a value");
        }
        const char *earlier = names_a_file(option) ? value_of(call, option->name) : NULL;
        if (earlier && value && strcmp(earlier, value) != 0)
            print_message(&call->bar,
                          "warning: the option is given twice, so this is not used: ", earlier);
        int status = take_option(call, option->name, value);
        if (status) return status;
    }
    if (call->model_count && value_of(call, "model") && !call->wants_help)
        return wrong_usage(call, "--model",
                           "names a second model; give just one (a run learns where its base has "
                           "moved from 'scull train --resume --out RUN --model FOLDER')");
    return DONE;
}

/* ---- Commands ------------------------------------------------------------------------------ */

static scull_status run_job(invocation *call, scull_job *job, const char *model) {
    scull_status status = model ? scull_job_set(job, "model", model) : SCULL_OK;
    if (status) return status;
    scull_job_options options = {.size = sizeof options,
                                 .progress = on_progress,
                                 .next_message = on_next_message,
                                 .user = call,
                                 .startup_seconds = seconds_now() - call->started_at};
    status = scull_job_run(job, &options);
    erase_progress(&call->bar);
    if (call->is_silent) return status;
    if (call->wants_json && *scull_job_json(job)) puts(scull_job_json(job));
    if (!call->wants_json) print_rest(&call->answers, scull_job_text(job));
    fflush(stdout);
    call->started_at = seconds_now();
    return status;
}

static void make_job(invocation *call, scull_context *context, scull_job **job) {
    scull_status status = scull_job_new(context, call->command->name, job);
    if (!status && !call->wants_json && !strcmp(call->command->name, "preview"))
        status = scull_job_set(*job, "samples", "5");
    for (const argument *a = call->arguments; a < call->arguments + call->argument_count; a++)
        if (a->name && !status) status = scull_job_set(*job, a->name, a->value);
    call->complaint.status = status;
    snprintf(call->complaint.text, sizeof call->complaint.text, "%s", scull_error(context));
}

static int run_jobs(void *shared, const scull_options *options) {
    invocation own = *(const invocation *)shared, *call = &own;
    call->options = *options;
    call->options.user = call;
    const argument *end = call->arguments + call->argument_count;
    scull_context *context = NULL;
    scull_job *job = NULL;
    scull_status status = scull_open(&call->options, &context);
    call->is_silent = scull_replica_index(context) > 0;
    if (!status && !call->complaint.status) make_job(call, context, &job);
    if (!status) status = share_complaints(context, &call->complaint);
    if (call->complaint.status) status = call->complaint.status;
    if (!status && !call->model_count) status = run_job(call, job, NULL);
    for (const argument *a = call->arguments; a < end && !status; a++)
        if (!a->name) status = run_job(call, job, a->value);
    int result = exit_status(call, context, status);
    free(call->answers.message);
    scull_job_free(job);
    scull_close(context);
    return result;
}

static int run_devices(invocation *call) {
    scull_check_options check = {.size = sizeof check};
    for (const argument *a = call->arguments; a < call->arguments + call->argument_count; a++) {
        if (!a->name) continue;
        if (!strcmp(a->name, "check")) call->options.device = a->value;
        if (!strcmp(a->name, "cases")) check.cases = a->value;
        if (!strcmp(a->name, "quick")) check.is_quick = true;
    }
    if (!call->options.device && call->argument_count)
        return wrong_usage(call, call->arguments->name, "is an option of --check");
    if (!call->options.device)
        return exit_status(call, NULL, list_devices(&call->options, call->wants_json));
    scull_context *context = NULL;
    scull_status status = scull_open(&call->options, &context);
    if (!status) status = check_device(context, check, call->wants_json);
    int result = exit_status(call, context, status);
    scull_close(context);
    return result;
}

static int run(invocation *call, char **words) {
    if (!words[0]) {
        print_commands(stderr);
        return WRONG_USAGE;
    }
    if (!strcmp(words[0], "--version")) {
        printf("scull %s\n", scull_version());
        return DONE;
    }
    call->wants_help =
        !strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help");
    if (call->wants_help && !*++words) {
        print_commands(stdout);
        return DONE;
    }
    call->command = find_command(words[0]);
    if (!call->command) return unknown_word(call, words[0]);
    call->bar = progress_bar_for(call->command->name);
    int status = parse_arguments(call, words + 1);
    if (status) return status;
    call->answers.streams = !call->wants_json;
    if (call->options.device && strchr(call->options.device, ',') && is_one_of_several_ranks())
        return wrong_usage(call, call->options.device,
                           "is several devices, but under mpirun each rank takes one");
    if (!call->wants_help)
        return scull_setting_of(call->command->name, 0)
                   ? run_replicas(&call->options, call->timeout, run_jobs, call)
                   : run_devices(call);
    print_help(call->command);
    return DONE;
}

int command_main(int count, char **words) {
    /* The processor time so far went on loading the program. */
    invocation call = {.started_at = seconds_now() - (double)clock() / CLOCKS_PER_SEC};
    call.options = (scull_options){
        .size = sizeof call.options, .notice = on_notice, .user = &call, .flags = SCULL_MAP_FILES};
    folders chosen;
    choose_folders(&chosen, &call.options);
    call.arguments = calloc((size_t)count + 1, sizeof *call.arguments);
    int status = call.arguments ? run(&call, words + (count > 0))
                                : exit_status(&call, NULL, SCULL_ERR_MEMORY);
    if (call.complaint.status) { /* other ranks may be waiting for this one */
        call.options.device = "ref";
        status = run_replicas(&call.options, call.timeout > 0 ? call.timeout : 0, run_jobs, &call);
    }
    free(call.arguments);
    if (status || !(fflush(stdout) || ferror(stdout)) || errno == EPIPE) return status;
    print_message(&call.bar, "scull: cannot write to standard output: ", strerror(errno));
    return FAILED;
}
