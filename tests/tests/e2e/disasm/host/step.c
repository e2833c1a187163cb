/* Single-steps a program until it traps. Prints each address that ran, then the program's mappings. */

#include <elf.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned long long program_counter(pid_t child) {
    struct user_regs_struct registers;
    struct iovec buffer = {&registers, sizeof registers};
    ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &buffer);
#ifdef __aarch64__
    return registers.pc;
#else
    return registers.rip;
#endif
}

int main(int argc, char **argv) {
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[argc - 1], &argv[argc - 1]);
        _exit(127);
    }
    int status;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP) {
        printf("%llx\n", program_counter(child));
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }

    char text[4096];
    snprintf(text, sizeof text, "/proc/%d/maps", child);
    FILE *maps = fopen(text, "r");
    while (maps && fgets(text, sizeof text, maps))
        fputs(text, stdout);
    kill(child, SIGKILL);
    return !WIFSTOPPED(status);
}
