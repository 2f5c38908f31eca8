/* Finds the site of an allocation from the calling thread's Python stack. The stack is hashed each
 * time, and put into words only when that hash is new. */
#include "base/common.h"
#include "cell_names.h"
#include "module_names.h"
#include "snug_lines.h"

#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FRAMES = 12, LIBRARY_FRAMES = 3, LONGEST_ROW = 200 };

/* Each slot holds a hash's upper bits, the site's role and its number. A hash may lie anywhere in
 * its set, since two that shared a slot would be put into words anew in every step. */
enum { CACHE_SETS = 1 << 13, WAYS = 8 };
enum { SITE_BITS = 16, ROLE_BITS = 4, ENTRY_BITS = SITE_BITS + ROLE_BITS };
static _Alignas(WAYS * sizeof(uint64_t)) _Atomic uint64_t cache[CACHE_SETS][WAYS];

static char *library_patterns, *working_folder;
static const char *(*_Atomic running_node)(void);
static uint64_t (*_Atomic count_nodes)(void);
static _Thread_local struct {
    uint64_t nodes; /* that it had made at its last origin */
    unsigned tapes;
} recording;

/* The innermost frame that matches one of these says what the block is for. */
static const struct {
    const char *file, *function;
    snug_role role;
} role_rules[] = {
    {"*/torch/nn/modules/*", "__init__", SNUG_ROLE_PARAMETERS},
    {"*/torch/nn/modules/*", "_apply", SNUG_ROLE_PARAMETERS},
    {"*/torch/nn/parameter.py", "*", SNUG_ROLE_PARAMETERS},
    {"*/transformers/core_model_loading.py", "*", SNUG_ROLE_PARAMETERS},
    {"*/modeling_utils.py", "from_pretrained", SNUG_ROLE_PARAMETERS},
    {"*/transformers/cache_utils.py", "*", SNUG_ROLE_CACHE},
    {"*/torch/optim/*", "*", SNUG_ROLE_OPTIMISER},
    {"*/keras/src/optimizers/*", "*", SNUG_ROLE_OPTIMISER},
    {"*/keras/src/layers/layer.py", "add_weight", SNUG_ROLE_PARAMETERS},
    {"*/keras/src/layers/layer.py", "__call__", SNUG_ROLE_ACTIVATIONS},
    {"*/tensorflow/python/eager/imperative_grad.py", "*", SNUG_ROLE_GRADIENTS},
    {"*/jax/_src/interpreters/ad.py", "backward_pass*", SNUG_ROLE_GRADIENTS},
    {"*/jax/_src/interpreters/ad.py", "*linearize*", SNUG_ROLE_ACTIVATIONS},
};

typedef struct {
    char file[512], function[64];
    bool is_users;
} frame_text;

typedef struct {
    char text[MOST_FRAMES * LONGEST_ROW];
    size_t length, rows, last_row;
} stack_text;

static frame_text read_frame(python_frame frame) {
    frame_text read = {.is_users = true};
    python_file(frame, read.file, sizeof read.file);
    python_function(frame, read.function, sizeof read.function);
    for (const char *each = library_patterns; *each && read.is_users; each += strlen(each) + 1)
        read.is_users = fnmatch(each, read.file, 0) != 0;
    return read;
}

/* Of a stack that is too deep, the last row is always the outermost frame so far. */
static void add_row(stack_text *stack, const frame_text *frame, int line) {
    const char *file = cell_name(frame->file) ?: frame->file, *package = strstr(file, "-packages/");
    if (package)
        file = package + strlen("-packages/");
    else if (!strncmp(file, working_folder, strlen(working_folder)))
        file += strlen(working_folder);
    file += minus_or_zero(strlen(file), LONGEST_ROW - sizeof frame->function - 20);
    while ((*file & 0xC0) == 0x80) file++; /* the middle of a character */
    if (stack->rows == MOST_FRAMES) stack->length = stack->last_row, stack->rows--;
    stack->last_row = stack->length;
    stack->length += (size_t)snprintf(stack->text + stack->length, LONGEST_ROW, "%s%s:%d in %s",
                                      stack->rows ? "\n" : "", file, line, frame->function);
    stack->rows++;
}

static snug_role role_of(const frame_text *frame) {
    for (size_t i = 0; i < COUNT(role_rules); i++)
        if (!fnmatch(role_rules[i].file, frame->file, 0) &&
            !fnmatch(role_rules[i].function, frame->function, 0))
            return role_rules[i].role;
    return SNUG_ROLE_OTHER;
}

static bool runs_a_cell(const frame_text *frame) {
    return !strcmp(frame->function, "run_code") &&
           strstr(frame->file, "/IPython/core/interactiveshell.py");
}

/* A program that is all library, such as a server, is known by its frames outside the framework. */
static snug_role read_stack(stack_text *users, stack_text *libraries) {
    snug_role role = SNUG_ROLE_OTHER;
    bool in_closure = false; /* an optimiser may call the user's code, which is then not its own */
    for (python_frame frame = python_innermost(); frame.code; frame = python_caller(frame)) {
        frame_text text = read_frame(frame);
        snug_role found = python_module_called_in(frame) ? SNUG_ROLE_ACTIVATIONS : role_of(&text);
        if (!role && !(found == SNUG_ROLE_OPTIMISER && in_closure)) role = found;
        if (text.is_users) in_closure = strcmp(text.function, "step") != 0;
        if (runs_a_cell(&text)) {
            snug_note_notebook();
            break; /* whatever started the shell is the same for every cell */
        }
        if (text.is_users)
            add_row(users, &text, python_line(frame));
        else if (libraries->rows < LIBRARY_FRAMES && !strstr(text.file, "/torch/") &&
                 !strstr(text.file, "/snugalloc/"))
            add_row(libraries, &text, python_line(frame));
    }
    return role;
}

/* "N5torch8autograd9generated14AddmmBackward0E" is the compiler's name for AddmmBackward0. */
static void read_class_name(const char *mangled, char *name, size_t capacity) {
    char *end;
    mangled += *mangled == 'N';
    for (size_t length; (length = strtoul(mangled, &end, 10)) && length <= strlen(end);) {
        snprintf(name, capacity, "%.*s", (int)length, end);
        mangled = end + length;
    }
}

static COLD uint64_t describe(const void *module, const char *name, const char *node) {
    stack_text users = {.rows = 0}, libraries = {.rows = 0};
    char detail[LONGEST_ROW] = "";
    snug_role role = read_stack(&users, &libraries);
    if (!role && node) {
        role = SNUG_ROLE_GRADIENTS;
        read_class_name(node, detail, sizeof detail);
    } else if (!role && recording.tapes) {
        role = SNUG_ROLE_ACTIVATIONS;
    } else if (module) {
        snprintf(detail, sizeof detail, "%s%s%s", python_type_name(module),
                 name && *name ? " " : "", name ?: "");
    }
    return (uint64_t)role << SITE_BITS |
           snug_site(role, users.rows ? users.text : libraries.text, detail);
}

/* 0 for a hash that is not there. */
static uint64_t recall(uint64_t key) {
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t entry = atomic_load_explicit(&cache[key % CACHE_SETS][way], memory_order_acquire);
        if (!((entry ^ key) >> ENTRY_BITS)) return entry;
    }
    return 0;
}

/* The set's oldest entry makes way. Threads that race here can only lose or repeat whole entries.
 */
static COLD uint64_t remember(uint64_t key, uint64_t description) {
    _Atomic uint64_t *set = cache[key % CACHE_SETS];
    for (size_t way = WAYS - 1; way; way--) set[way] = set[way - 1];
    uint64_t entry = key >> ENTRY_BITS << ENTRY_BITS | description;
    set[0] = entry;
    return entry;
}

static bool has_recorded(void) {
    uint64_t (*count)(void) = count_nodes, before = recording.nodes;
    return (count && (recording.nodes = count()) != before) || recording.tapes;
}

static snug_origin locate(void) {
    const char *(*find_node)(void) = running_node, *node = find_node ? find_node() : NULL;
    python_summary stack = python_summarise();
    const void *module = stack.module;
    uint64_t serial = 0;
    const char *name = module ? module_name(module, &serial) : NULL;
    uint64_t place = mix(stack.inner + (uintptr_t)node + (recording.tapes > 0), stack.outer);
    uint64_t key = mix(place + cell_names_version(),
                       serial ?: (uintptr_t)(module ? python_type_name(module) : NULL));
    uint64_t entry = recall(key) ?: remember(key, describe(module, name, node));

    /* Making a model, backward and an optimiser all loop over layers, which are no steps. */
    snug_role role = (entry >> SITE_BITS) % (1 << ROLE_BITS);
    bool in_backward = node || role == SNUG_ROLE_GRADIENTS;
    bool marks_steps =
        !in_backward && role != SNUG_ROLE_PARAMETERS && role != SNUG_ROLE_OPTIMISER && stack.outer;
    /* Outside a model, only a tape or JAX's differentiation makes activations. */
    bool is_recorded =
        !in_backward && (has_recorded() || (role == SNUG_ROLE_ACTIVATIONS && !module));
    return (snug_origin){.site = (uint16_t)entry,
                         .is_recorded = is_recorded,
                         .in_backward = in_backward,
                         .part = module == stack.model ? 0 : (uint32_t)(uintptr_t)module | 1,
                         .place = marks_steps ? place : 0,
                         .model_call = module ? stack.outer : 0};
}

bool snug_watch_python(const snug_python_layout *layout, const char *libraries,
                       const char *folder) {
    size_t length = strlen(libraries);
    if (library_patterns) return true;
    if (!python_stack_start(layout) || !(working_folder = strdup(folder)) ||
        !(library_patterns = calloc(length + 2, 1)))
        return false;
    for (size_t i = 0; i < length; i++)
        if (libraries[i] != '\n') library_patterns[i] = libraries[i];
    snug_set_locator(locate);
    return true;
}

void snug_watch_modules(const void *call_code, int variable) {
    module_names_start();
    python_watch_calls(call_code, variable);
}

void snug_watch_autograd(const char *(*node)(void), uint64_t (*count)(void)) {
    running_node = node;
    count_nodes = count;
}

void snug_note_tape(bool is_open) {
    recording.tapes = is_open ? recording.tapes + 1 : (unsigned)minus_or_zero(recording.tapes, 1);
}
