"""The guard on BLAS's threads."""

import threading

import pytest
from support import blas_threads, python_output
from threadpoolctl import threadpool_limits

from fastcpd.runtime.blas import serial_blas


@pytest.fixture(autouse=True)
def _three_threads():
    with threadpool_limits(3, "blas"):
        yield


def test_an_exception_lifts_the_limit():
    @serial_blas
    def fail():
        raise KeyError(blas_threads())

    with pytest.raises(KeyError, match=r"\{1\}"):
        fail()
    assert blas_threads() == {3}


def test_threads_that_leave_in_the_order_they_entered():
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with serial_blas:
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=second)
    with serial_blas:
        thread.start()
        entered.wait()
    during = blas_threads()
    may_leave.set()
    thread.join()
    assert (during, blas_threads()) == ({1}, {3})


@pytest.mark.process
def test_a_child_forked_while_another_thread_holds_the_limit():
    code = """
        import os, threading, threadpoolctl
        from fastcpd.runtime.blas import serial_blas
        threadpoolctl.threadpool_limits(3, "blas")
        holder = threading.Thread(target=serial_blas.__enter__)
        holder.start(), holder.join()
        if child := os.fork():
            os.waitpid(child, 0)
        print(*{pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"})
    """
    assert python_output("-c", code).split() == ["3", "1"]
