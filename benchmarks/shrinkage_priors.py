"""The default prior of mw.shrink against the harmonic prior, R's ashr and the NPMLE of mixsqp.

It needs Rscript with the ashr package, on the PATH or in MEANWISE_RSCRIPT.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row

import meanwise as mw

R_ESTIMATES = """
paths <- commandArgs(TRUE); rows <- read.csv(paths[1])
fits <- lapply(split(rows, rows$problem), function(d) {
  ash <- ashr::ash(d$x, d$se, mixcompdist = "normal", mode = "estimate", outputlevel = 2)
  atoms <- seq(min(d$x), max(d$x), length.out = 100)
  L <- dnorm(outer(d$x, atoms, "-") / d$se)
  w <- suppressWarnings(mixsqp::mixsqp(L, control = list(verbose = FALSE))$x)
  data.frame(ashr = ashr::get_pm(ash), npmle = drop(L %*% (w * atoms) / L %*% w))
})
write.csv(do.call(rbind, fits), paths[2], row.names = FALSE)
"""
R_SECONDS = """
paths <- commandArgs(TRUE); d <- read.csv(paths[1]); invisible(ashr::ash(d$x[1:99], d$se[1:99]))
seconds <- function(...) system.time(ashr::ash(d$x, d$se, ...))[["user.self"]]
result <- data.frame(normal = seconds(mixcompdist = "normal"), default = seconds())
write.csv(result, paths[2], row.names = FALSE)
"""
FAMILIES = {
    "normal": lambda size, rng: rng.normal(0, 1, size),
    "t(2.5)": lambda size, rng: 0.7 * rng.standard_t(2.5, size),
    "bimodal": lambda size, rng: rng.choice([-2, 2], size) + rng.normal(0, 0.5, size),
    "sparse": lambda size, rng: rng.normal(0, 4, size) * (np.arange(size) < size // 10),
    "exponential": lambda size, rng: rng.exponential(1.5, size),
}
REPLICATE_COUNTS = {100: 20, 1000: 5}


def run_r(source, problems):
    """Return the table that `source` writes for `problems`, which are (truth, x, se)."""
    frames = [
        pd.DataFrame({"problem": i, "x": x, "se": se}) for i, (_, x, se) in enumerate(problems)
    ]
    with tempfile.TemporaryDirectory() as directory:
        script, given, result = (Path(directory, name) for name in ("run.R", "in.csv", "out.csv"))
        script.write_text(source)
        pd.concat(frames).to_csv(given, index=False)
        rscript = os.environ.get("MEANWISE_RSCRIPT", "Rscript")
        subprocess.run([rscript, script, given, result], check=True)
        return pd.read_csv(result)


def simulate_estimates(truth, is_unequal, rng):
    se = 3.0 ** rng.uniform(-1, 1, len(truth)) if is_unequal else np.ones(len(truth))
    return truth, rng.normal(truth, se), se


def compare_rules(problems):
    """Return the squared errors of harmonic, ashr, NPMLE and auto, and which units auto covers."""
    truth = np.concatenate([problem[0] for problem in problems])
    peers, fits = run_r(R_ESTIMATES, problems), [mw.shrink(x, se=se) for _, x, se in problems]
    harmonic = [mw.shrink(x, se=se, prior=mw.Harmonic()).estimate for _, x, se in problems]
    estimates = [
        np.concatenate(harmonic),
        peers.ashr,
        peers.npmle,
        np.concatenate([fit.estimate for fit in fits]),
    ]
    low, high = np.hstack([fit.interval() for fit in fits])
    return np.square(np.array(estimates) - truth).sum(axis=1), (low < truth) & (truth < high)


def print_sparse_table(rng, replicate_count=20):
    print_header("Of 1,000 values", "harmonic", "ashr", "NPMLE", "auto", "non-zero units covered")
    for count, value in ((5, 5), (50, 3), (50, 5), (500, 5)):
        truth = np.where(np.arange(1000) < count, float(value), 0.0)
        errors, is_covered = compare_rules(
            [simulate_estimates(truth, False, rng) for _ in range(replicate_count)]
        )
        coverage = is_covered.reshape(-1, 1000)[:, :count].mean()
        print_row(f"{count} at {value}", *(errors / replicate_count), f"{coverage:.0%}")


def print_family_table(rng):
    print_header(
        "True values",
        "se",
        "units",
        "harmonic",
        "ashr",
        "NPMLE",
        "auto",
        "over the best",
        "covered",
    )
    for name, draw_truth in FAMILIES.items():
        for is_unequal in (False, True):
            for size, replicate_count in REPLICATE_COUNTS.items():
                problems = [
                    simulate_estimates(draw_truth(size, rng), is_unequal, rng)
                    for _ in range(replicate_count)
                ]
                errors, is_covered = compare_rules(problems)
                errors /= sum(se @ se for _, _, se in problems)
                ratio, kind = errors[3] / errors[:3].min(), "unequal" if is_unequal else "equal"
                print_row(name, kind, size, *errors, f"{ratio:.2f}", f"{is_covered.mean():.0%}")


def print_speed_table(rng):
    print_header("CPU seconds, 1e5 sparse units", "auto", "ashr, normal mixture", "ashr, default")
    for is_unequal in (False, True):
        _, x, se = problem = simulate_estimates(FAMILIES["sparse"](10**5, rng), is_unequal, rng)
        seconds = []
        for _ in range(5):
            start = time.process_time()
            mw.shrink(x, se=se)
            seconds.append(time.process_time() - start)
        print_row(
            "unequal se" if is_unequal else "equal se",
            min(seconds),
            *run_r(R_SECONDS, [problem]).iloc[0],
        )


PARTS = {"sparse": print_sparse_table, "families": print_family_table, "speed": print_speed_table}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part](np.random.default_rng(2027))
