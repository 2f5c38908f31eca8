#ifndef SNUG_THREAD_H
#define SNUG_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Starts a detached thread that none of the program's signals reach. Gives an errno value. */
static inline int thread_start(void *(*body)(void *)) {
    pthread_t thread;
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(&thread, NULL, body, NULL);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error ? error : pthread_detach(thread);
}

#endif
