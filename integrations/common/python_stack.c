#include "python_stack.h"

#include "python.h"

#include <stdatomic.h>
#include <string.h>

/* Where every Python with a GIL keeps an object's type, a type's name, a string's length and a
 * cell's value. */
enum { TYPE_OFFSET = 8, TYPE_NAME_OFFSET = 24, LENGTH_OFFSET = 16, CELL_OFFSET = 16 };
enum { REFERENCE_TAGS = 3, BYTES_IN_AN_INSTRUCTION = 2 };

static snug_python_layout layout;
static const char *(*this_thread)(void);
static int (*line_at)(const void *code, int offset);
static uint32_t (*character_at)(const void *text, ptrdiff_t index);
static const void *code_type, *cell_type;

enum { MOST_FRAMEWORKS = 3 };
static struct {
    const void *code;
    int variable;
} calls[MOST_FRAMEWORKS];
static atomic_uint call_count;

static uint64_t word_at(const char *base, uint64_t offset) {
    uint64_t word;
    memcpy(&word, base + offset, sizeof word);
    return word;
}

/* Since Python 3.14 a frame marks its references in their lowest bits. */
static const char *pointer_at(const char *base, uint64_t offset) {
    return (const char *)(uintptr_t)(word_at(base, offset) & ~(uint64_t)REFERENCE_TAGS);
}

bool python_stack_start(const snug_python_layout *measured) {
    layout = *measured;
    this_thread = PYTHON(const char *, PyGILState_GetThisThreadState, void);
    line_at = PYTHON(int, PyCode_Addr2Line, const void *, int);
    character_at = PYTHON(uint32_t, PyUnicode_ReadChar, const void *, ptrdiff_t);
    code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    cell_type = dlsym(RTLD_DEFAULT, "PyCell_Type");
    return this_thread && line_at && character_at && code_type && cell_type;
}

/* Where C calls Python, newer versions insert a frame that has no code. */
static python_frame first_with_code(const char *frame) {
    for (; frame; frame = pointer_at(frame, layout.frame_caller)) {
        const char *code = pointer_at(frame, layout.frame_code);
        if (code && pointer_at(code, TYPE_OFFSET) == code_type) return (python_frame){frame, code};
    }
    return (python_frame){0};
}

python_frame python_innermost(void) {
    const char *thread = this_thread();
    const char *frame = thread ? pointer_at(thread, layout.thread_frame) : NULL;
    if (frame && layout.has_c_frame) frame = pointer_at(frame, layout.c_frame_frame);
    return first_with_code(frame);
}

python_frame python_caller(python_frame frame) {
    return first_with_code(pointer_at(frame.frame, layout.frame_caller));
}

/* Python 3.10 counts instructions, and later versions point to one inside the code object. */
static int instruction_offset(python_frame frame) {
    uint64_t instruction = word_at(frame.frame, layout.frame_instruction);
    return layout.code_instructions
               ? (int)(instruction - (uintptr_t)frame.code - layout.code_instructions)
               : (int)(uint32_t)instruction * BYTES_IN_AN_INSTRUCTION;
}

/* A notebook's cells are freed, and later ones take their addresses. Their files' names end
 * differently, so the last bytes of the name are part of the hash. */
static uint64_t frame_hash(python_frame frame) {
    const char *file = pointer_at(frame.code, layout.code_file);
    uint64_t ending = word_at(file, layout.text_start + word_at(file, LENGTH_OFFSET) - 8);
    return scramble((uintptr_t)frame.code + ((uint64_t)instruction_offset(frame) << 40)) ^ ending;
}

/* A variable that a closure shares lies in a cell. */
static const void *variable_of(python_frame frame, int number) {
    const char *value = pointer_at(frame.frame, layout.frame_locals + number * sizeof value);
    return value && pointer_at(value, TYPE_OFFSET) == cell_type ? pointer_at(value, CELL_OFFSET)
                                                                : value;
}

void python_watch_calls(const void *code, int variable) {
    if (call_count == MOST_FRAMEWORKS) return;
    calls[call_count].code = code;
    calls[call_count].variable = variable;
    call_count++;
}

const void *python_module_called_in(python_frame frame) {
    for (unsigned i = 0, count = call_count; i < count; i++)
        if (frame.code == calls[i].code) return variable_of(frame, calls[i].variable);
    return NULL;
}

/* An operator has pushed all this out of the caches, so it is one short stretch of code. */
__attribute__((flatten)) python_summary python_summarise(void) {
    python_summary sum = {0};
    for (python_frame frame = python_innermost(); frame.code; frame = python_caller(frame)) {
        const void *called = python_module_called_in(frame);
        if (called) {
            sum.inner = mix(sum.inner, sum.outer);
            sum.outer = (uintptr_t)(sum.model = called);
            sum.module = sum.module ?: called;
        }
        sum.outer = mix(sum.outer, frame_hash(frame));
    }
    return sum;
}

int python_line(python_frame frame) { return line_at(frame.code, instruction_offset(frame)); }

static char *put_utf8_before(char *end, uint32_t character) {
    if (character < ' ' || (character >= 0xD800 && character < 0xE000)) character = '?';
    unsigned following = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    for (unsigned i = 0; i < following; i++, character >>= 6)
        *--end = (char)(0x80 | (character & 63));
    *--end = (char)(following ? (0xFF80 >> following) | character : character);
    return end;
}

static void read_text(const char *string, char *text, size_t capacity) {
    char *end = text + capacity - 1, *start = end;
    *end = '\0';
    for (uint64_t left = word_at(string, LENGTH_OFFSET); left && start - text >= 4; left--)
        start = put_utf8_before(start, character_at(string, (ptrdiff_t)left - 1));
    memmove(text, start, (size_t)(end - start) + 1);
}

void python_file(python_frame frame, char *text, size_t capacity) {
    read_text(pointer_at(frame.code, layout.code_file), text, capacity);
}

void python_function(python_frame frame, char *text, size_t capacity) {
    read_text(pointer_at(frame.code, layout.code_name), text, capacity);
}

const char *python_type_name(const void *object) {
    return (const char *)(uintptr_t)word_at(pointer_at(object, TYPE_OFFSET), TYPE_NAME_OFFSET);
}
