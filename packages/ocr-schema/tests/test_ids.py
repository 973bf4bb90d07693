from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocr_schema import ids
from ocr_schema.configs.rows import SplitPolicy


def test_ids_are_those_that_users_already_store():
    document = ids.document_id("Demo", "paper_001")
    page = ids.page_id(document, 0)
    assert (document, page) == ("doc:Demo:c10502a101aba686", "page:Demo:c10502a101aba686:0000")
    assert ids.split_position(42, document) == pytest.approx(0.13533, abs=5e-6)


@given(st.integers(), st.text())
def test_the_split_hash_is_the_first_twelve_hex_digits(seed, key):
    assert ids.split_position(seed, key) == int(sha256(f"{seed}:{key}".encode()).hexdigest()[:12], 16) / 16**12


@given(st.text(), st.floats(0, 0.5))
def test_a_larger_train_share_keeps_every_train_key(key, ratio):
    smaller, larger = (SplitPolicy(train_ratio=share, val_ratio=0).split_of(key) for share in (ratio, ratio + 0.5))
    assert (smaller, larger) in {("train", "train"), ("test", "train"), ("test", "test")}
