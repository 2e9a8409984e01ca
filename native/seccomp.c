/* Capabilities, and a system call filter for what Landlock and namespaces leave open. */
#include "keeper.h"

#ifdef __linux__
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "The keeper's system call filter knows x86-64 and arm64 only"
#endif

enum { CALL_PIDFD_SEND_SIGNAL = 424, CALL_IO_URING_SETUP, CALL_CLONE3 = 435, CALL_OPENAT2 = 437 };
enum { ASK_WARDEN = -1 }; /* in the place of an errno */
enum { WAIT_KILLABLY = 1 << 5 };
enum { X32_CALLS = 0x40000000, SOCKET_TYPE = 0xf, NETLINK_PROTOCOLS = 32 };
#define EVERY_BIT UINT32_MAX

void drop_privileges(void) {
    /* Only a privileged process can shrink its bounding set; for others no_new_privs is enough. */
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    must(syscall(SYS_capset, &header, none), "drop capabilities");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
}

static struct sock_filter program[512];
static unsigned short length;

static void emit(int code, uint32_t operand, int if_true, int if_false) {
    program[length++] =
        (struct sock_filter){(uint16_t)code, (uint8_t)if_true, (uint8_t)if_false, operand};
}

static void load(size_t offset) { emit(BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0); }

/* With 0, allows the call. */
static void finish(int error) {
    uint32_t refusal = error > 0 ? SECCOMP_RET_ERRNO | (uint32_t)error : SECCOMP_RET_USER_NOTIF;
    emit(BPF_RET, error ? refusal : SECCOMP_RET_ALLOW, 0, 0);
}

/* Rules are tried in order. Between them the accumulator holds the call's number. */
static void decide(uint32_t call, int error) {
    emit(BPF_JMP | BPF_JEQ, call, 0, 1);
    finish(error);
}

/* Looks at the argument's low 32 bits, which is all that the kernel reads of an int. */
static void decide_if(uint32_t call, size_t argument, uint32_t mask, int value, int error) {
    emit(BPF_JMP | BPF_JEQ, call, 0, 5);
    load(offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t));
    emit(BPF_ALU | BPF_AND, mask, 0, 0);
    emit(BPF_JMP | BPF_JEQ, (uint32_t)value, 0, 1);
    finish(error);
    load(offsetof(struct seccomp_data, nr));
}

/* Begins a filter, which allows only the keeper's own architecture. */
static void begin(void) {
    length = 0;
    load(offsetof(struct seccomp_data, arch));
    emit(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0);
    finish(ENOSYS);
    load(offsetof(struct seccomp_data, nr));
    emit(BPF_JMP | BPF_JGE, X32_CALLS, 0, 1);
    finish(ENOSYS);
}

/* ENOSYS sends a program back to the older call, whose arguments a filter can read. */
static void close_side_doors(void) {
    static const uint32_t absent[] = {CALL_IO_URING_SETUP, CALL_CLONE3, SYS_keyctl, SYS_add_key,
                                      SYS_request_key, SYS_bpf, SYS_syslog};
    for (size_t i = 0; i < COUNT(absent); i++) decide(absent[i], ENOSYS);
    decide_if(SYS_unshare, 0, CLONE_NEWUSER, CLONE_NEWUSER, EPERM); /* it grants capabilities */
    decide_if(SYS_clone, 0, CLONE_NEWUSER, CLONE_NEWUSER, EPERM);
    decide_if(SYS_ioctl, 1, EVERY_BIT, TIOCSTI, EPERM); /* it types into a terminal */
}

/* Before ABI 9 nothing tells the host's Unix sockets from ours. A connected pair reaches nobody,
 * unless it carries datagrams, which can be addressed one by one. */
static void limit_sockets(bool own_network, bool internet, bool unix_sockets) {
    decide_if(SYS_socket, 0, EVERY_BIT, AF_INET, internet ? 0 : EACCES);
    decide_if(SYS_socket, 0, EVERY_BIT, AF_INET6, internet ? 0 : EACCES);
    decide_if(SYS_socket, 0, EVERY_BIT, AF_UNIX, unix_sockets ? 0 : EACCES);
    /* Netlink protocol 0 only lists interfaces. Others could reach the host's processes. */
    for (int bit = 1; !own_network && bit < NETLINK_PROTOCOLS; bit *= 2)
        decide_if(SYS_socket, 2, (uint32_t)bit, bit, EAFNOSUPPORT);
    decide_if(SYS_socket, 0, EVERY_BIT, AF_NETLINK, 0);
    decide(SYS_socket, EAFNOSUPPORT);
    if (!unix_sockets) {
        decide_if(SYS_socketpair, 1, SOCKET_TYPE, SOCK_DGRAM, EACCES);
        decide_if(SYS_socketpair, 1, SOCKET_TYPE, SOCK_RAW, EACCES);
    }
    decide_if(SYS_socketpair, 0, EVERY_BIT, AF_UNIX, 0);
    decide(SYS_socketpair, EAFNOSUPPORT);
}

/* Before ABI 3 Landlock lets a file be emptied by any call that does not open it for writing. */
static void limit_truncation(void) {
    static const int not_writing[] = {O_RDONLY, O_RDWR | O_WRONLY};
    decide(SYS_truncate, EACCES);
    decide(CALL_OPENAT2, ENOSYS);
    for (size_t i = 0; i < COUNT(not_writing); i++) {
        decide_if(SYS_openat, 2, O_TRUNC | O_RDWR | O_WRONLY, O_TRUNC | not_writing[i], EACCES);
#ifdef SYS_open
        decide_if(SYS_open, 1, O_TRUNC | O_RDWR | O_WRONLY, O_TRUNC | not_writing[i], EACCES);
#endif
    }
}

/* Without PID and IPC namespaces: keep commands off the keeper, the warden and the host's IPC. */
static void limit_shared_namespaces(void) {
    static const uint32_t senders[] = {SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo,
                                       SYS_rt_tgsigqueueinfo};
    static const uint32_t ipc[] = {SYS_shmget, SYS_shmat,  SYS_shmctl, SYS_msgget, SYS_msgsnd,
                                   SYS_msgrcv, SYS_msgctl, SYS_semget, SYS_semop,  SYS_semctl,
                                   SYS_semtimedop, SYS_mq_open, SYS_mq_unlink};
    for (size_t i = 0; i < COUNT(senders); i++) {
        decide_if(senders[i], 0, EVERY_BIT, getpid(), EPERM);
        decide_if(senders[i], 0, EVERY_BIT, getppid(), EPERM);
    }
    decide_if(SYS_kill, 0, EVERY_BIT, -getpgrp(), EPERM);
    decide_if(SYS_kill, 0, EVERY_BIT, -1, EPERM);
    decide(CALL_PIDFD_SEND_SIGNAL, ENOSYS);
    decide_if(SYS_fcntl, 1, EVERY_BIT, F_SETSIG, EPERM);
    for (size_t i = 0; i < COUNT(ipc); i++) decide(ipc[i], EACCES);
}

/* A lowered limit kills a process as surely as a signal does. */
static void limit_resource_changes(bool own_pids) {
    if (own_pids) {
        decide_if(SYS_prlimit64, 0, EVERY_BIT, getpid(), EPERM);
    } else {
        decide_if(SYS_prlimit64, 0, EVERY_BIT, 0, 0);
        decide(SYS_prlimit64, EPERM);
    }
}

static int install(unsigned flags) {
    struct sock_fprog filter = {length, program};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

/* Fails where an outer sandbox has a listener already: the kernel allows only one. */
static int show_calls_to_warden(void) {
    static const int telltales[] = {O_RDWR | O_EXCL, O_RDWR | O_NOFOLLOW};
    begin();
    for (const struct detoured_call *call = DETOURED_CALLS; call->number; call++) {
        uint32_t number = (uint32_t)call->number;
        for (size_t i = 0; call->effect == OPENS && i < COUNT(telltales); i++)
            decide_if(number, call->from + 1U, (uint32_t)telltales[i], telltales[i], ASK_WARDEN);
        if (call->effect != OPENS) decide(number, ASK_WARDEN);
    }
    finish(0);
    /* From Linux 5.19, no signal can interrupt a call that the warden may already have made. */
    int listener = install(SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLY);
    return listener < 0 && errno == EINVAL ? install(SECCOMP_FILTER_FLAG_NEW_LISTENER) : listener;
}

/* Returns the listener for detours.c, or -1. */
int apply_seccomp(const struct options *options, int landlock_abi) {
    bool isolated = options->namespaces || options->wrapped;
    begin();
    close_side_doors();
    limit_sockets(isolated && !options->network, isolated || options->network, landlock_abi >= 9);
    limit_resource_changes(isolated);
    if (!isolated && landlock_abi < 3) limit_truncation();
    if (!isolated) limit_shared_namespaces();
    finish(0);
    must(install(0), "seccomp");
    return options->detour_count ? show_calls_to_warden() : -1;
}
#endif
