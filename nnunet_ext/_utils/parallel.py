"""Work in threads, which suffice: torch, numpy, the codecs and SimpleITK release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

from nnunet_ext._utils.machine import cores


def streamed[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, *, spare: int = 0
) -> Iterator[Result]:
    """`map`, with at most `threads + spare` items taken ahead, so that memory doesn't grow with their number."""
    if threads == 0:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            if len(pending) > threads + spare:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_each_case[Item, Result](
    work: Callable[[Item], Result], cases: Sequence[Item], title: str, *, most_threads: int | None = None
) -> list[Result]:
    """`map` on every core, with a progress bar."""
    results = streamed(work, cases, min(cores(), most_threads or cores()), spare=len(cases))
    return list(tqdm(results, title, len(cases), unit="case", disable=not cases))
