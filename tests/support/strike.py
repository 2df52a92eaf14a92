"""strike.py NUMBER[,NUMBER...] NTH FAULT COMMAND...: strikes a command at its NTH use of those system calls.

FAULT is `kill`, or the errno that the call returns without being made. The last line on stderr counts the calls.
"""
import ctypes
import fcntl
import os
import select
import signal
import struct
import sys

SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER, NEW_LISTENER = 38, 1, 8
LOAD_WORD, JUMP_IF_EQUAL, RETURN, ALLOW, NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1

numbers, nth, fault, *command = sys.argv[1:]
program = [(LOAD_WORD, 0, 0, 0)]
for number in numbers.split(","):
    program += [(JUMP_IF_EQUAL, 0, 1, int(number)), (RETURN, 0, 0, NOTIFY)]
program += [(RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
libc = ctypes.CDLL(None, use_errno=True)
libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
header = struct.pack("HP", len(program), ctypes.addressof(code))
listener = libc.syscall(SYS_SECCOMP, SET_MODE_FILTER, NEW_LISTENER, header)
assert listener >= 0, os.strerror(ctypes.get_errno())

child = os.posix_spawn(command[0], command, os.environ)
ended, count = os.pidfd_open(child), 0
while ended not in select.select([listener, ended], [], [])[0]:
    try:
        call, thread = struct.unpack_from("QI", fcntl.ioctl(listener, RECEIVE, bytes(80)))
        count += 1
        if count != int(nth):
            fcntl.ioctl(listener, SEND, struct.pack("QqiI", call, 0, 0, CONTINUE))
        elif fault == "kill":
            os.kill(thread, signal.SIGKILL)
        else:
            fcntl.ioctl(listener, SEND, struct.pack("QqiI", call, 0, -int(fault), 0))
    except FileNotFoundError:
        pass  # A signal has interrupted the call.
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
print(count, file=sys.stderr)
sys.exit(status if status >= 0 else 128 - status)
