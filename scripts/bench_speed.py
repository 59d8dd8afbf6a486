"""The gateway beside a bare relay, in one run: `python -m scripts.bench_speed [MEASURE...]`.

Set TIKTOKEN_CACHE_DIR to a folder with the o200k vocabulary to measure with real token counts.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median, quantiles

from scripts.speed_bench.harness import bare, delay, gateway, load, post, running
from scripts.speed_bench.workload import Conversation

STEPS_PER_MEGABYTE = 440


def compare(name, ours, theirs, unit):
    print(f"{name}: {ours:.2f} {unit}, bare relay {theirs:.2f} {unit}, ratio {ours / theirs:.2f}", flush=True)


def warm(*servers):
    for server in servers:
        delay(server, Conversation("warm").body())
    time.sleep(2)  # for the vocabulary


def growing(ours, theirs):
    conversation, delays = Conversation(1), []
    for _ in range(300):
        body = conversation.grow().body()
        delays.append((delay(ours, body), delay(theirs, body)))
    compare(f"median delay, growing to {len(body) / 1e6:.1f} MB", *map(median, zip(*delays, strict=True)), "ms")


def known(ours, theirs):
    for megabytes in (1, 2, 4):
        conversation = Conversation(f"known {megabytes}").grow(megabytes * STEPS_PER_MEGABYTE)
        delay(ours, conversation.body())
        delays = [(delay(ours, body := conversation.grow().body()), delay(theirs, body)) for _ in range(40)]
        compare(f"median delay, known {len(body) / 1e6:.1f} MB", *map(median, zip(*delays, strict=True)), "ms")


def events(ours, theirs):
    clients = [[Conversation(f"events {number}").body()] for number in range(16)]
    costs = [load(server, clients, 2_000)[1] / (16 * 2_000) * 1e6 for server in (ours, theirs)]
    compare("CPU per streamed event", *costs, "µs")


def streams(ours, theirs):
    conversations = [Conversation(f"streams {number}").grow(4) for number in range(256)]
    clients = [[conversation.grow().body() for _ in range(5)] for conversation in conversations]
    rates = [1_280 / load(server, clients, 20)[0] for server in (ours, theirs)]
    compare("requests a second at 256 streams of 20 events", *rates, "/s")


def intake(ours, theirs):
    large, small = Conversation("large").grow(20 * STEPS_PER_MEGABYTE).body(), Conversation("small").grow(2).body()
    delays = []
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(delay, ours, large)
        while not taken.done():
            delays.append(delay(ours, small))
            time.sleep(0.005)
    print(
        f"while {len(large) / 1e6:.0f} MB is taken in ({taken.result() / 1000:.1f} s), {len(delays)} small requests: "
        f"p99 {quantiles(delays, n=100, method='inclusive')[98]:.0f} ms, worst {max(delays):.0f} ms"
    )


def memory(ours, theirs):
    for thousand in (1, 2):
        for batch in range(20):
            conversations = [Conversation(f"{thousand} {batch} {number}").grow(20) for number in range(50)]
            load(ours, [[conversation.grow().body() for _ in range(3)] for conversation in conversations], 0)
        print(f"resident after {thousand},000 conversations: {ours.megabytes:.0f} MB", flush=True)


def screenshots(ours, theirs):
    for name, server in (("gateway", ours), ("bare relay", theirs)):
        conversation, before, peak = Conversation("screenshots"), server.megabytes, 0
        with ThreadPoolExecutor(1) as pool:
            for _ in range(30):
                sent = pool.submit(delay, server, body := conversation.screenshot().body())
                while not wait([sent], 0.002).done:
                    peak = max(peak, server.megabytes)
        time.sleep(2)
        print(
            f"thirty screenshots, up to {len(body) / 1e6:.0f} MB, {name}: {peak - before:.0f} MB more at the peak, "
            f"{server.megabytes - before:.0f} MB afterwards; the last is delayed {sent.result():.0f} ms",
            flush=True,
        )


MEASURES = {measure.__name__: measure for measure in (growing, known, events, streams, intake, memory, screenshots)}


def start(upstream):
    seconds = {"a new": [], "an existing": []}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as state:
            for times in seconds.values():
                with gateway(upstream, state) as ours:
                    delay(ours, Conversation(0).body())
                    times.append(time.monotonic() - ours.launched)
    for kind, times in seconds.items():
        print(f"start to first answer, on {kind} state folder: median {median(times):.2f} s", flush=True)


def overrun(upstream):
    for mode in ("normal", "aggressive"):
        with gateway(upstream, TRIMTAB_DEADLINE="1", TRIMTAB_MODE=mode, TRIMTAB_MEMORY__MODELS="false") as ours:
            warm(ours)
            conversation, started, whole = Conversation(mode).grow(9 * STEPS_PER_MEGABYTE), time.monotonic(), 0
            while int(post(ours, body := conversation.grow().body())["x-bytes"]) > len(body) / 2:
                whole += 1
                if time.monotonic() - started > 180:
                    sys.exit("it has not recovered")
            seconds = time.monotonic() - started
        print(f"9 MB in {mode}, with a deadline of 1 s and no pause: {whole} requests go up whole, for {seconds:.0f} s")


WITH_OWN_GATEWAYS = {measure.__name__: measure for measure in (start, overrun)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of: {', '.join(WITH_OWN_GATEWAYS | MEASURES)}")
    parser.add_argument("--bare", choices=["httpx2", "httpx"], default="httpx2", help="the bare relay's client")
    options = parser.parse_args()
    names = options.measures or [*WITH_OWN_GATEWAYS, *MEASURES]
    if unknown := set(names) - {*WITH_OWN_GATEWAYS, *MEASURES}:
        parser.error(f"unknown measure: {', '.join(unknown)}")
    with running("scripts.speed_bench.upstream", "{port}") as upstream:
        for name in filter(names.__contains__, WITH_OWN_GATEWAYS):
            WITH_OWN_GATEWAYS[name](upstream)
        for name in filter(names.__contains__, MEASURES):
            with gateway(upstream) as ours, bare(upstream, options.bare) as theirs:
                warm(ours, theirs)
                MEASURES[name](ours, theirs)


if __name__ == "__main__":
    main()
