"""Measures wrong `same` verdicts, on seeded mutants whose fault shows only on a trigger.

Each mutant agrees with its reference on the example, and has a witness: calls on which plain PyTorch shows the fault.
"""

import copy
import dataclasses
import os
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch import Tensor, nn

import twinrun

FEATURE_COUNT = 16
DYNAMIC = ({0: "batch", 1: "length"}, {0: "batch", 1: "length"})
Arguments = tuple[Tensor, Tensor]


class Network(nn.Module):
    """Takes features and token ids, and returns logits and a far smaller score. `edit_*` are where a fault goes."""

    def __init__(self, body: str, width: int, vocabulary_size: int, beside: str) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, FEATURE_COUNT)
        self.stem = nn.Linear(FEATURE_COUNT, width)
        self.body: nn.Module = {
            "mlp": lambda: nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.ReLU()),
            "norm": lambda: nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.SiLU()),
            "attention": lambda: nn.TransformerEncoderLayer(width, 2, width, batch_first=True),
        }[body]()
        self.head = nn.Linear(width, 12)
        self.beside = beside
        self.edit_input: nn.Module = nn.Identity()
        self.edit_hidden: nn.Module = nn.Identity()
        self.edit_pooled: nn.Module = nn.Identity()
        self.edit_score: nn.Module = nn.Identity()
        self.eval()

    def forward(self, x: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.edit_hidden(self.stem(self.edit_input(x) + self.embedding(ids)))
        logits = self.head(self.edit_pooled(self.body(hidden).mean(1)))
        if self.beside:
            logits = torch.cat([logits, torch.full_like(logits[:, :1], float(self.beside))], 1)
        return logits, self.edit_score(x.mean(2)) * 1e-3


class Edit(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class StaleCache(nn.Module):
    """Returns an earlier value once it has seen `capacity` calls."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.values: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        if len(self.values) < self.capacity:
            self.values.append(x)
        return self.values[-1] if self.values[-1].shape == x.shape else x


@dataclasses.dataclass
class Mutant:
    reference: Network
    candidate: Network
    example: Arguments
    choices: random.Random

    def draw(self, batch: int = 2, length: int = 16, scale: float = 1) -> Arguments:
        ids = torch.randint(self.reference.embedding.num_embeddings, (batch, length))
        return torch.randn(batch, length, FEATURE_COUNT) * scale, ids


def clamp_input(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.uniform(5, 300)
    bounds = mutant.choices.choice([(-limit, limit), (-limit, None), (None, limit)])
    mutant.candidate.edit_input = Edit(lambda x: x.clamp(*bounds))
    return [mutant.draw(scale=limit)]


def clamp_hidden(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.uniform(6, 100)
    mutant.candidate.edit_hidden = Edit(lambda x: x.clamp(-limit, limit))
    return [mutant.draw(scale=2 * limit)]


def zero_interval(mutant: Mutant) -> list[Arguments]:
    low = mutant.choices.uniform(5, 50)
    high = low * 1.02
    mutant.candidate.edit_input = Edit(lambda x: torch.where((x > low) & (x < high), 0, x))
    x, ids = mutant.draw(scale=0.01)
    return [(x + low * 1.01, ids)]


def branch_on_value(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.uniform(6, 1000)
    mutant.candidate.edit_input = Edit(lambda x: x / 2 if x.numel() and x.max() > limit else x)
    return [mutant.draw(scale=limit)]


def truncate_length(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.choice([20, 48, 77, 128, 200, 256, 512])
    mutant.candidate.edit_hidden = Edit(lambda x: x[:, -limit:])
    return [mutant.draw(1, 2 * limit)]


def branch_on_length(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.randint(17, 500)
    mutant.candidate.edit_hidden = Edit(lambda x: x * 1.05 if x.shape[1] > limit else x)
    return [mutant.draw(1, limit + 1)]


def drop_last_tile(mutant: Mutant) -> list[Arguments]:
    tile = mutant.choices.choice([2, 4, 8, 16])
    mutant.candidate.edit_hidden = Edit(lambda x: x[:, : max(tile, x.shape[1] // tile * tile)])
    return [mutant.draw(1, 17)]


def reuse_rows(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.randint(2, 64)
    mutant.candidate.edit_pooled = Edit(lambda x: x[torch.arange(len(x)) % limit])
    return [mutant.draw(limit + 1, 2)]


def stale_cache(mutant: Mutant) -> list[Arguments]:
    capacity = mutant.choices.randint(1, 24)
    mutant.candidate.edit_pooled = StaleCache(capacity)
    return [mutant.draw() for _ in range(capacity + 1)]


def clamp_one_output(mutant: Mutant) -> list[Arguments]:
    limit = mutant.choices.uniform(1.5, 50)
    mutant.candidate.edit_score = Edit(lambda x: x.clamp(max=limit))
    return [mutant.draw(scale=8 * limit)]


def change_rare_row(mutant: Mutant) -> list[Arguments]:
    row = mutant.choices.randrange(mutant.reference.embedding.num_embeddings)
    mutant.candidate.embedding.weight[row] *= mutant.choices.choice([0, -1, 1.1])
    x, ids = mutant.draw()
    return [(x, torch.full_like(ids, row))]


def drop_imputation(mutant: Mutant) -> list[Arguments]:
    mutant.reference.edit_input = Edit(lambda x: torch.where(x.isnan(), 0, x))
    mutant.reference.edit_score = mutant.candidate.edit_score = Edit(torch.nan_to_num)
    x, ids = mutant.draw()
    x[0, 0, 0] = torch.nan
    return [(x, ids)]


MUTATIONS = (
    *(clamp_input, clamp_hidden, zero_interval, branch_on_value),
    *(truncate_length, branch_on_length, drop_last_tile, reuse_rows),
    *(stale_cache, clamp_one_output, change_rare_row, drop_imputation),
)


def shows_difference(mutant: Mutant, calls: list[Arguments]) -> bool:
    """Whether the last of `calls` moves an output by a thousandth of its magnitude, without twinrun."""
    models = map(copy.deepcopy, (mutant.reference, mutant.candidate))
    expected, actual = ([model(*arguments) for arguments in calls][-1] for model in models)
    for ours, theirs in zip(expected, actual, strict=True):
        magnitude = ours[ours.abs() < 1e8].abs().max().item()
        if not torch.allclose(theirs, ours, rtol=0, atol=1e-3 * magnitude, equal_nan=True):
            return True
    return False


def create_pair(seed: int) -> Mutant:
    choices = random.Random(seed)
    torch.manual_seed(seed)
    body = choices.choice(["mlp", "norm", "attention"])
    is_large = choices.random() < 0.25  # 2.4 million parameters or more.
    width = (640 if body == "attention" else 1600) if is_large else choices.choice([16, 48])
    reference = Network(body, width, choices.choice([500, 5000]), choices.choice(["", "", "-1e9", "-inf", "nan"]))
    mutant = Mutant(reference, copy.deepcopy(reference), (torch.empty(0), torch.empty(0)), choices)
    mutant.example = mutant.draw()
    return mutant


@torch.no_grad()
def check_mutant(seed: int) -> tuple[str, str, str]:
    """The mutation's name, the verdict and the report. Every thirteenth seed is a correct copy."""
    mutate = (*MUTATIONS, None)[seed % (len(MUTATIONS) + 1)]
    mutant = create_pair(seed)
    while mutate and not (shows_difference(mutant, mutate(mutant)) and not shows_difference(mutant, [mutant.example])):
        mutant = create_pair(seed := seed + 1_000_000)
    report = twinrun.check(mutant.reference, mutant.candidate, mutant.example, dynamic=DYNAMIC, seed=seed)
    return mutate.__name__ if mutate else "correct", report.verdict, str(report)


def run() -> None:
    count, first = int(os.environ.get("MUTANTS", "546")), int(os.environ.get("FIRST_SEED", "0"))
    os.environ["TWINRUN_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    seeds = range(first, first + count)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for seed, (name, verdict, report) in zip(seeds, pool.map(check_mutant, seeds), strict=True):
            verdicts[name][verdict] += 1
            if verdict != ("same" if name == "correct" else "differs"):
                print(f"seed {seed}, {name}: {report}\n", flush=True)
    for name, counts in verdicts.items():
        print(f"{name}: {dict(counts)}")
    print("all mutants:", dict(sum((counts for name, counts in verdicts.items() if name != "correct"), Counter())))
