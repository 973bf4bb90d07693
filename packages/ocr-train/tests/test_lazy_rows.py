import errno
import fcntl
import multiprocessing
import os
import pickle
import resource
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ocr_schema import StoreError
from ocr_train.data import row_cache
from ocr_train.data.row_cache import LazyRows, cache_folder

CHAT = pa.list_(pa.struct({"role": pa.dictionary(pa.int32(), pa.string()), "content": pa.large_string()}))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path / "it's a $cache"))


def write(path, texts, **options):
    rows = [{"messages": [{"role": text[:1], "content": text}]} for text in texts]
    table = pa.Table.from_pylist(rows, pa.schema({"messages": CHAT}))
    pq.write_table(table.append_column("unused", pa.array(range(len(rows)), pa.int64())), path, **options)
    return rows


def read_all(files):
    return list(LazyRows(files, ["messages", "absent"]))


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.text(), max_size=20), min_size=1, max_size=4), st.integers(1, 7), st.integers(1, 7))
def test_rows_come_back_in_order_whatever_the_row_groups(tmp_path_factory, monkeypatch, texts, group, batch):
    monkeypatch.setattr(row_cache, "_MOST_ROWS_PER_BATCH", batch)
    folder = tmp_path_factory.mktemp("rows")
    files = [folder / f"{number}.parquet" for number in range(len(texts))]
    expected = [row for file, own in zip(files, texts, strict=True) for row in write(file, own, row_group_size=group)]
    assert read_all(files) == expected


def test_a_second_opening_copies_nothing_and_pickles_without_the_rows(tmp_path):
    expected = write(file := tmp_path / "a.parquet", [f"row {number}" for number in range(3000)])
    read_all([file])
    before = {path: path.stat().st_ino for path in cache_folder().iterdir()}

    pickled = pickle.dumps(LazyRows([file], ["messages", "absent"]))

    assert {path: path.stat().st_ino for path in cache_folder().iterdir()} == before
    assert len(pickled) < 1000
    assert list(pickle.loads(pickled)) == expected


def test_a_file_rewritten_with_its_old_size_and_time_is_read_again(tmp_path):
    write(file := tmp_path / "a.parquet", ["old"])
    status = file.stat()
    read_all([file])
    expected = write(file, ["new"])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert file.stat().st_size == status.st_size
    assert read_all([file]) == expected


def open_as_a_rank(files, has_locks):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        fcntl.flock = no_locks
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20,) * 2)  # noqa: PTH208
    return read_all(files)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("has_locks", [True, False])
def test_ranks_that_open_more_files_than_they_have_descriptors_at_once_agree(tmp_path, has_locks):
    files = [tmp_path / f"{number}.parquet" for number in range(40)]
    expected = [row for file in files for row in write(file, [f"{file.stem} {number}" for number in range(20)])]

    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as ranks:
        assert list(ranks.map(open_as_a_rank, [files] * 4, [has_locks] * 4)) == [expected] * 4
    assert len(list(cache_folder().glob("*.arrow"))) == len(files)
    assert not list(cache_folder().glob("*.tmp"))


def test_what_a_killed_rank_left_is_not_read_and_is_cleared(tmp_path):
    expected = write(file := tmp_path / "a.parquet", ["a"])
    read_all([file])
    (copy,) = cache_folder().glob("*.arrow")
    left = copy.rename(copy.with_suffix(".dead.tmp"))
    os.truncate(left, 20)
    os.utime(left, (0, 0))

    assert read_all([file]) == expected
    assert not left.exists()


def test_a_copy_goes_after_a_month_in_which_no_run_has_started_on_it(tmp_path):
    def days_pass(days):
        for path in cache_folder().iterdir():
            os.utime(path, (path.stat().st_mtime - days * 24 * 3600,) * 2)

    for name in ("old", "used", "new"):
        write(tmp_path / name, [name])
    read_all([tmp_path / "used"])
    (used,) = cache_folder().glob("*.arrow")
    read_all([tmp_path / "old"])
    (old,) = set(cache_folder().glob("*.arrow")) - {used}

    days_pass(20)
    read_all([tmp_path / "used"])
    assert old.exists()
    days_pass(20)
    read_all([tmp_path / "new"])
    assert (used.exists(), old.exists()) == (True, False)


def test_each_fault_names_its_file_and_remedy(tmp_path, monkeypatch):
    write(file := tmp_path / "a.parquet", ["a" * 1000])
    read_all([file])
    (copy,) = cache_folder().glob("*.arrow")
    os.truncate(copy, 100)
    with pytest.raises(StoreError, match=rf"{copy.name} cannot be read\. Delete"):
        read_all([file])

    file.write_bytes(b"PAR1" + b"\xff" * 40 + file.read_bytes()[44:])
    with pytest.raises(StoreError, match=r"a\.parquet cannot be read as Parquet"):
        read_all([file])
    assert not list(cache_folder().glob("*.tmp"))

    monkeypatch.setenv("OCR_CACHE_DIR", str(file))
    with pytest.raises(StoreError, match="Set OCR_CACHE_DIR"):
        read_all([file])
