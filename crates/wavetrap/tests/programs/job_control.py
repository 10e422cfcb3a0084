"""Starts the shell that the arguments give on a new terminal, and presses its keys."""

import os
import pty
import select
import signal
import sys

pid, terminal = pty.fork()
if pid == 0:
    # Tests that run in the background inherit an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execvpe(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "dumb", "LC_ALL": "C", "PS1": "ready> "})
screen = b""


def press(keys, *answers):
    global screen
    screen = b""
    os.write(terminal, keys)
    while not any(answer in screen for answer in answers):
        if not select.select([terminal], [], [], 30)[0]:
            os.kill(pid, signal.SIGKILL)
            sys.exit(f"after {keys}, the screen has {screen}")
        screen += os.read(terminal, 4096)


press(b"echo $((6 * 7))\n", b"42")
press(b"sh -c 'echo begun$((1 + 1)); read word; echo \"got $word\"; exec sed s/o/0/'\n", b"begun2")
press(b"\x1a", b"Stopped", b"suspended")
press(b"fg\n", b"exec sed")
press(b"on\n", b"got on")
# Waits for the exec, since sh may lose an interrupt during it.
press(b"more\n", b"m0re")
# Waits for the prompt, since sed may read one more line as it dies.
press(b"\x03", b"ready> ")
press(b"echo status$?\n", b"status130")
os.write(terminal, b"exit 0\n")
assert os.waitpid(pid, 0)[1] == 0
print("stopped, continued, interrupted")
