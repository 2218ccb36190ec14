from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from meanwise import _threads
from meanwise._threads import limit_blas_threads


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"/sys/fs/cgroup/cpu.max": "150000 100000"}, 2),
        ({"/sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"/proc/self/cgroup": "0::/a/b", "/sys/fs/cgroup/a/cpu.max": "100000 100000"}, 1),
        (
            {
                "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000",
                "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            3,
        ),
    ],
)
def test_thread_count_respects_cgroup_quota(files, expected, monkeypatch):
    monkeypatch.delenv("MEANWISE_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(_threads, "_read_fields", lambda path: files.get(path, "").split())
    monkeypatch.setattr(_threads, "_read_cpu_quota", _threads._read_cpu_quota.__wrapped__)

    assert _threads.get_thread_count() == expected


def test_map_runs_inline_after_the_pool_has_shut_down(monkeypatch):
    pool = ThreadPoolExecutor(2)
    pool.shutdown()
    monkeypatch.setenv("MEANWISE_THREADS", "2")
    monkeypatch.setattr(_threads, "_get_pool", lambda _: pool)

    assert list(_threads.map_in_order(abs, [-1, -2, -3])) == [1, 2, 3]


def test_blas_limit_lasts_until_its_last_user_releases_it():
    def get_blas_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2):
        expected = get_blas_thread_counts()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        limited = get_blas_thread_counts()
        second.__exit__(None, None, None)
        restored = get_blas_thread_counts()

    assert 1 in limited or not limited  # Accelerate has no thread control.
    assert restored == expected
