#include "platform/sockets.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { TIME_LIMIT_SECONDS = 60 };

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_message;

socklen_t socket_address(uint64_t server, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "snug-%016" PRIx64, server);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool socket_vet(int connection) {
    struct timeval limit = {.tv_sec = TIME_LIMIT_SECONDS};
    struct ucred other;
    socklen_t size = sizeof other;
    return !setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) &&
           !setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) &&
           !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size) &&
           other.uid == geteuid();
}

static struct msghdr envelope(struct iovec *content, descriptor_message *control) {
    return (struct msghdr){.msg_iov = content,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof *control};
}

bool socket_send(int connection, const void *bytes, size_t size, int descriptor) {
    descriptor_message control = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor),
                                             .cmsg_level = SOL_SOCKET,
                                             .cmsg_type = SCM_RIGHTS}};
    struct iovec content = {(void *)bytes, size};
    struct msghdr message = envelope(&content, &control);
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    return sendmsg(connection, &message, MSG_NOSIGNAL) == (ssize_t)size;
}

int socket_receive(int connection, void *bytes, size_t size) {
    descriptor_message control = {0};
    struct iovec content = {bytes, size};
    struct msghdr message = envelope(&content, &control);
    int descriptor = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) == (ssize_t)size &&
        control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    return descriptor;
}
