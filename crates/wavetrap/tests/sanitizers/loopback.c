// mpirun listens on every interface, whatever its options. Preloaded, this keeps it to loopback.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
    if (address->sa_family == AF_INET) {
        struct sockaddr_in local = *(const struct sockaddr_in *)address;
        local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return syscall(SYS_bind, socket, &local, sizeof local);
    }
    if (address->sa_family == AF_INET6) {
        struct sockaddr_in6 local = *(const struct sockaddr_in6 *)address;
        local.sin6_addr = in6addr_loopback;
        return syscall(SYS_bind, socket, &local, sizeof local);
    }
    return syscall(SYS_bind, socket, address, size);
}
