"""Runs that are really killed, or really run out of room. Each is a fork, which spares the imports."""

import itertools
import os
import signal
import sys
import traceback


def in_child(work):
    """The exit status of a process that does the work, or minus the signal that ended it."""
    pid = os.fork()
    if not pid:
        status = 1
        try:
            signal.alarm(120)
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    _, status = os.waitpid(pid, 0)
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _watch_the_disk(before_each):
    """Call it before every system call, and every use of an open file."""

    def watch(frame, event, function):
        if (
            event == "c_call"
            and (
                function.__module__ in ("posix", "io", "_io", "fcntl")
                or type(getattr(function, "__self__", None)).__name__ == "BufferedWriter"
            )
            and function.__name__
            not in ("fspath", "stat", "lstat", "fstat", "getcwd", "_path_normpath", "fileno")
        ):
            before_each()

    sys.setprofile(watch)


def count_points(work):
    counter = itertools.count()
    _watch_the_disk(counter.__next__)
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(counter)


def killed_at(point, work):
    """Whether the work was still going at that point, and was killed."""
    counter = itertools.count()

    def watched():
        _watch_the_disk(lambda: next(counter) == point and die())
        work()

    status = in_child(watched)
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def tree(folder):
    """Every file below the folder with its content, and every empty folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
        if path.is_file() or not any(path.iterdir())
    }
