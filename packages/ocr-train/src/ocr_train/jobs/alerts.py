"""Tell Slack of a job that fails around its training. `train` reports the training itself."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from ocr_schema import OcrError
from ocr_train.jobs.order import Order
from ocr_train.launch.slack import post_to_slack


@contextmanager
def failure_posted(order: Order) -> Iterator[None]:
    try:
        yield
    except (OcrError, OSError) as error:
        post_to_slack(f"{order.method.upper()} job {order.id} failed on {socket.gethostname()}: {error}")
        raise
