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


def test_only_the_outermost_block_lifts_the_limit():
    with serial_blas:
        with serial_blas:
            pass
        assert blas_threads() == {1}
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
    may_leave.set()
    thread.join()
    assert blas_threads() == {3}


@pytest.mark.process
def test_a_child_forked_while_another_thread_holds_the_limit():
    code = """
        import os, threading, threadpoolctl
        from fastcpd.runtime.blas import serial_blas
        def in_thread(call):
            thread = threading.Thread(target=call)
            thread.start(), thread.join()
        in_thread(lambda: threadpoolctl.threadpool_limits(3, "blas"))
        in_thread(serial_blas.__enter__)
        if child := os.fork():
            os.waitpid(child, 0)
        print(*{pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"})
    """
    assert python_output("-c", code).split() == ["3", "1"]
