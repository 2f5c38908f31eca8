#include "torch_abi.h"

#include "base/messages.h"
#include "common.h"
#include "loaded.h"
#include "prepare.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define PLUGGABLE "_ZN5torch4cuda22CUDAPluggableAllocator"
#define SETTER PLUGGABLE "22CUDAPluggableAllocator"
#define CURRENT_ALLOCATOR PLUGGABLE "19getCurrentAllocatorEv"
#define CHECK_FAIL "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
enum { DEVICE_TYPE_CUDA = 1, ERROR_BYTES_AT_MOST = 1024, ALLOCATOR_WORDS_SEARCHED = 8 };

typedef void (*any_function)(void);

typedef struct {
    const char *characters;
    size_t length, capacity, unused;
} std_string;

typedef struct {
    void *storage[2];
    bool (*manager)(void *target, const void *source, int operation);
    any_function invoker;
} std_function;

/* Padded, so that C returns it through memory as C++ does a std::shared_ptr. */
typedef struct {
    void **object, *control, *padding;
} std_shared_ptr;

typedef struct {
    const char *function, *file;
    uint32_t line;
} source_location;

typedef struct {
    int8_t device_type, device;
    int64_t id;
} cuda_stream;

typedef struct {
    void *buckets;
    size_t bucket_count;
    void *first;
    size_t size;
    float max_load_factor;
} std_unordered_map;

/* The members of CUDAPluggableAllocator. The function that allocates comes first. */
typedef struct {
    std_function functions[10];
    pthread_mutex_t mutex;
    std_unordered_map blocks;
} pluggable_members;

/* Gives the library that has PyTorch's pluggable allocator. It is found by that symbol, since its
 * name may change. Failing that, any library of PyTorch's serves to throw an error. */
static void *torch_library(void) {
    static void *_Atomic library, *_Atomic fallback;
    static _Atomic unsigned long long searched;
    unsigned long long generation = library ? searched : loaded_generation();
    if (generation != searched) {
        library = loaded_with_symbol("*/libtorch_cuda.so", CURRENT_ALLOCATOR)
                      ?: loaded_with_symbol("*/*", CURRENT_ALLOCATOR);
        if (!library) fallback = loaded_with_symbol("*/*", CHECK_FAIL);
        searched = generation;
    }
    return library ?: fallback;
}

/* Searches PyTorch's library and what it depends on, which Python loads privately. */
static void *symbol(const char *name) {
    void *library = torch_library();
    return library ? dlsym(library, name) : NULL;
}

static bool torch_is_loaded(void) { return torch_library() || loaded_any("*/torch/lib/*"); }

#define FIND(function, name) ((function) = (__typeof__(function))symbol(name))

/* The hooks have no state, so there is nothing to copy or destroy. */
static bool manage_nothing(void *target, const void *source, int operation) {
    (void)target, (void)source, (void)operation;
    return false;
}

static pthread_mutex_t *blocks_mutex;
static void lock_blocks(void) { pthread_mutex_lock(blocks_mutex); }
static void unlock_blocks(void) { pthread_mutex_unlock(blocks_mutex); }

/* A child that frees a tensor takes PyTorch's mutex, so no other thread may hold it at a fork. Its
 * holders wait for nothing else. The load factor shows that the members lie where they are
 * expected. */
static void guard_forks(pluggable_members *members) {
    if (members->blocks.max_load_factor != 1) {
        messages_log(
            LOG_ERROR,
            "this PyTorch's pluggable allocator has a layout that snug does not know, so a child "
            "forked while other threads allocate may hang: use `snug run` instead");
        return;
    }
    blocks_mutex = &members->mutex;
    pthread_atfork(lock_blocks, unlock_blocks, unlock_blocks);
}

torch_state torch_attach(const torch_hooks *hooks,
                         void *(*malloc_function)(unsigned long, int, void *)) {
    const struct {
        const char *setter;
        any_function hook;
    } table[] = {
        {SETTER "20set_record_stream_fnESt8functionIFvPvP11CUstream_stEE",
         (any_function)hooks->record_stream},
        {SETTER "12set_reset_fnESt8functionIFvvEE", (any_function)hooks->empty_cache},
        {SETTER "22set_memory_fraction_fnESt8functionIFvdiEE", (any_function)hooks->set_fraction},
        {SETTER "26set_begin_allocate_to_poolESt8functionIFviSt4pairIyyES3_IFbP11CUstream_stEEEE",
         (any_function)hooks->begin_pool}};
    std_shared_ptr (*current_allocator)(void);
    void (*set_hook)(void *allocator, std_function *hook);
    void (*set_device_allocator)(int8_t device_type, void *allocator, uint8_t priority);
    if (!torch_is_loaded()) return TORCH_ABSENT;
    if (!FIND(current_allocator, CURRENT_ALLOCATOR) ||
        !FIND(set_device_allocator, "_ZN3c1012SetAllocatorENS_10DeviceTypeEPNS_9AllocatorEh"))
        return TORCH_UNSUPPORTED;

    /* The reference is never dropped: the hooks must outlive every tensor. */
    void **allocator = current_allocator().object;
    if (!allocator) return TORCH_NOT_PLUGGABLE;
    pluggable_members *members = NULL;
    for (int i = 0; i < ALLOCATOR_WORDS_SEARCHED && !members; i++)
        if (allocator[i] == (void *)malloc_function) members = (pluggable_members *)&allocator[i];
    if (!members) return TORCH_FOREIGN;

    for (size_t i = 0; i < COUNT(table); i++) {
        if (!FIND(set_hook, table[i].setter)) return TORCH_UNSUPPORTED;
        set_hook(allocator, &(std_function){.manager = manage_nothing, .invoker = table[i].hook});
    }
    /* Otherwise torch.accelerator would go on asking PyTorch's own, empty allocator. */
    set_device_allocator(DEVICE_TYPE_CUDA, allocator, UINT8_MAX);
    guard_forks(members);
    return TORCH_ATTACHED;
}

/* An external stream's id is its handle; a pool stream's is a small number. */
bool torch_owns_current_stream(int device, void *stream) {
    static cuda_stream (*_Atomic current_stream)(int8_t device);
    static void *(*_Atomic handle_of)(const cuda_stream *stream);
    if (!current_stream)
        current_stream = (cuda_stream(*)(int8_t))symbol("_ZN3c104cuda20getCurrentCUDAStreamEa");
    if (!handle_of)
        handle_of = (void *(*)(const cuda_stream *))symbol("_ZNK3c104cuda10CUDAStream6streamEv");
    if (!current_stream || !handle_of) return false;
    cuda_stream current = current_stream((int8_t)device);
    return current.id != (intptr_t)stream && handle_of(&current) == stream;
}

/* c10::OutOfMemoryError adds nothing to c10::Error, so it is one with another virtual table. */
static void throw_out_of_memory(const char *message) {
    void *(*allocate_exception)(size_t size), *(*allocate)(size_t size);
    void (*construct)(void *error, source_location where, std_string *message);
    void (*throw_exception)(void *exception, void *type, void *destructor);
    void (*deallocate)(const void *memory);
    void **virtuals = symbol("_ZTVN3c1016OutOfMemoryErrorE");
    if (!virtuals || !FIND(allocate_exception, "__cxa_allocate_exception") ||
        !FIND(throw_exception, "__cxa_throw") || !FIND(allocate, "_Znwm") ||
        !FIND(deallocate, "_ZdlPv") ||
        !FIND(construct, "_ZN3c105ErrorC1ENS_14SourceLocationE" STRING))
        return;
    size_t length = strlen(message);
    std_string text = {memcpy(allocate(length + 1), message, length + 1), length, length, 0};
    void **error = allocate_exception(ERROR_BYTES_AT_MOST);
    construct(error, (source_location){"snug_torch_malloc", "snug", 0}, &text);
    if (text.characters != (const char *)&text.capacity)
        deallocate(text.characters); /* not moved from */
    error[0] = &virtuals[2];         /* after the offset and the type; the destructor comes first */
    throw_exception(error, virtuals[1], virtuals[2]);
}

/* PyTorch's python_error. An empty one means that Python's current exception is to be raised. */
typedef struct {
    const void *const *virtuals;
    void *type, *value, *traceback;
    std_string message;
} python_error;

static void destroy_nothing(void *error) { (void)error; }
static const char *describe_interrupt(const void *error) {
    (void)error;
    return "snug: the wait for GPU memory was interrupted";
}

/* PyTorch does not export that class, but C++ matches types by name. Should the name change, this
 * is caught as the std::exception that it also is, and becomes a RuntimeError. */
void snug_torch_throw_interrupt(void) {
    static const void *type[3], *virtuals[5]; /* only the main thread is ever interrupted */
    void *(*allocate_exception)(size_t size);
    void (*throw_exception)(void *exception, const void *type, void (*destructor)(void *));
    void **kind = symbol("_ZTVN10__cxxabiv120__si_class_type_infoE"),
         *base = symbol("_ZTISt9exception");
    if (!kind || !base || !FIND(allocate_exception, "__cxa_allocate_exception") ||
        !FIND(throw_exception, "__cxa_throw"))
        return;
    type[0] = &kind[2], type[1] = "12python_error", type[2] = base;
    virtuals[1] = type, virtuals[2] = virtuals[3] = (const void *)destroy_nothing;
    virtuals[4] = (const void *)describe_interrupt;
    python_error *error = memset(allocate_exception(ERROR_BYTES_AT_MOST), 0, ERROR_BYTES_AT_MOST);
    error->virtuals = &virtuals[2];
    error->message.characters = (const char *)&error->message.capacity; /* an empty string */
    snug_raise_interrupt();
    throw_exception(error, type, destroy_nothing);
}

void torch_throw(bool out_of_memory, const char *message) {
    void (*fail)(const char *function, const char *file, uint32_t line, const char *message);
    if (out_of_memory) throw_out_of_memory(message);
    if (FIND(fail, CHECK_FAIL)) fail("snug", "snug", 0, message);
    if (!torch_is_loaded()) return;
    /* PyTorch would take NULL for a tensor's address, and launch kernels on it. */
    messages_log(LOG_ERROR, "%s (this PyTorch offers no way to raise that error)", message);
    _Exit(1);
}
