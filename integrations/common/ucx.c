#include "ucx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* UCX_TLS is a list of the transports to use or, after a `^`, of those to avoid. `cuda` stands for
 * cuda_copy, cuda_ipc and gdr_copy. */
static const char *transports(void) {
    const char *list = getenv("UCX_TLS");
    return list && *list ? list : "all";
}

static bool is_word(const char *text, const char *word) {
    return strcspn(text, ",") == strlen(word) && !strncmp(text, word, strlen(word));
}

static const char *next_word(const char *text) {
    text += strcspn(text, ",");
    return *text ? text + 1 : text;
}

bool ucx_may_use_cuda_ipc(void) {
    bool avoided = *transports() == '^', named = false;
    for (const char *word = transports() + avoided; *word; word = next_word(word))
        named |= is_word(word, "all") || is_word(word, "cuda") || is_word(word, "cuda_ipc");
    return named != avoided;
}

static void write_without_cuda_ipc(FILE *out, const char *list) {
    if (*list == '^') return (void)fprintf(out, "%s,cuda_ipc", list);
    if (is_word(list, "all")) return (void)fputs("^cuda_ipc", out);
    for (const char *word = list; *word; word = next_word(word)) {
        bool replaced = is_word(word, "cuda") || is_word(word, "cuda_ipc");
        const char *kept = !replaced ? word : word[4] == '_' ? "cuda_copy" : "cuda_copy,gdr_copy";
        fprintf(out, "%s%.*s", word == list ? "" : ",", (int)strcspn(kept, replaced ? "" : ","),
                kept);
    }
}

void ucx_prepare_for_mapped_memory(void) {
    char *list = NULL;
    size_t length;
    setenv("UCX_CUDA_COPY_REG_WHOLE_ALLOC", "off", true);
    FILE *out = ucx_may_use_cuda_ipc() ? open_memstream(&list, &length) : NULL;
    if (!out) return;
    write_without_cuda_ipc(out, transports());
    if (!fclose(out)) setenv("UCX_TLS", list, true);
    free(list);
}
