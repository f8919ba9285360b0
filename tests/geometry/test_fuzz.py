"""Random calls, valid and not, get torch's verdict: the same shape, or the same type of error.

`documented` holds the exceptions, which docs/torch.md lists.
"""

import random
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.geometry import PADDING_MODES
from conv_explorer.geometry.settings import LARGEST_SETTING

INTEGERS = (np.int8, np.int64, torch.tensor, lambda n: torch.tensor([n]))
STRANGE = [
    *(True, False, 1.0, 2.5, None, "1", "same", "valid", "full", range(1, 3), {1}, ((1, 1),), 2**45, 2**70),
    *(np.True_, np.float32(1), np.array(1), np.array([1, 1])),
    *(torch.tensor(1.0), torch.tensor([1, 1]), torch.tensor(True)),
]


def draw(rng, rank):
    """A call in which each part is now and then wrong."""

    def rarely(chance=0.03):
        return rng.random() < chance

    def number(*usual):
        if rarely(0.015):
            return rng.choice(STRANGE)
        value = rng.choice((-2, -1, 0, 7)) if rarely() else rng.choice(usual)
        return rng.choice(INTEGERS)(value) if rarely(0.1) else value

    def setting(*usual):
        if rarely(0.4):
            return number(*usual)
        length = rng.choice((0, rank + 1, rank - 1)) if rarely() else rng.choice((1, rank, rank, rank))
        return rng.choice((tuple, list))(number(*usual) for _ in range(length))

    def spoilt(shape):
        shape = [rng.choice((0, size + 1)) if rarely(0.015) else size for size in shape]
        return tuple(rng.choice((shape[1:], shape[2:], [*shape, 1])) if rarely() else shape)

    transposed, groups, c, m = rarely(0.5), rng.choice((1, 1, 2, 3)), rng.randint(1, 2), rng.randint(1, 2)
    batch = rng.choice(((), (0,), (1,), (1,), (2,), (2,)))
    given, made = (m, c) if transposed else (c, m)
    shapes = [
        spoilt((*batch, given * groups, *(rng.randint(rank - 1 or 1, 7) for _ in range(rank)))),
        spoilt((m * groups, c, *(rng.randint(1, 4) for _ in range(rank)))),
    ]
    if rarely(0.5):
        shapes.append(spoilt((made * groups,)))
    settings = {
        "stride": setting(1, 1, 1, 2, 3),
        "padding": rng.choice(("same", "valid"))
        if rarely(0.03 if transposed else 0.2)
        else setting(0, 1, 2, 3),
        "dilation": setting(1, 1, 2, 3),
        "groups": number(groups),
    }
    if transposed:
        settings["output_padding"] = setting(0, 0, 0, 1, 2)
    elif rarely(0.25):  # only torch's layer has padding modes, and it takes plain pairs
        settings["padding"] = tuple(rng.randint(0, 4) for _ in range(rank))
        settings["padding_mode"] = rng.choice(PADDING_MODES[1:])
    return f"conv{'_transpose' * transposed}{rank}d", shapes, settings


def in_torch(op, input, *operands, padding_mode=None, **settings):
    if padding_mode:
        input = F.pad(input, [cells for cells in settings.pop("padding")[::-1] for _ in "ab"], padding_mode)
    return getattr(F, op)(input, *operands, **settings)


def verdict(function, *arguments, **settings):
    try:
        return tuple(function(*arguments, **settings).shape)
    except (TypeError, RuntimeError) as error:
        return TypeError if isinstance(error, TypeError) else RuntimeError
    except (ValueError, IndexError, AssertionError) as error:
        return type(error)


def documented(op, shapes, settings, ours, theirs):
    """The name of the listed difference that explains why we refuse this call as we do."""
    sample = slice(-1 - int(op[-2]), None)
    values = [v for s in settings.values() for v in (s if isinstance(s, (tuple, list)) else [s])]
    if ours is TypeError:
        if any(
            isinstance(v, (bool, np.bool_, np.ndarray)) or getattr(v, "dtype", None) == torch.bool
            for v in values
        ):
            return "bools and ndarrays"
        if "padding_mode" in settings and not isinstance(theirs, tuple):
            return "torch pads before it reads the settings"
    if any(type(v) is int and v > LARGEST_SETTING for v in values) and not isinstance(ours, tuple):
        return "huge settings"
    if ours is RuntimeError:
        if 0 in shapes[0][sample] or 0 in shapes[1] or (isinstance(theirs, tuple) and 0 in theirs[sample]):
            return "empty along another axis than the batch"
        if shapes[0][0] == 0 and isinstance(theirs, tuple):
            filled = [torch.zeros(shape).double() for shape in ((1, *shapes[0][1:]), *shapes[1:])]
            if verdict(in_torch, op, *filled, **settings) is RuntimeError:
                return "torch checks less on an empty batch"
    return None


def fuzz(count, seed, rank):
    rng, tally = random.Random(seed), Counter()
    for index in range(count):
        op, shapes, settings = draw(rng, rank)
        operands = [np.zeros(shape) for shape in shapes]
        tensors = [torch.from_numpy(operand) for operand in operands]
        theirs = verdict(in_torch, op, *tensors, **settings)
        ours = verdict(getattr(ce, op), *(tensors if index % 2 else operands), **settings)
        if ours == theirs:
            tally["accepted" if isinstance(ours, tuple) else ours.__name__] += 1
        else:
            reason = documented(op, shapes, settings, ours, theirs)
            assert reason, f"{op} of {shapes} with {settings}: we give {ours}, and torch gives {theirs}"
            tally[reason] += 1
    print(dict(tally))
    return tally


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("count", [4_000, pytest.param(100_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_calls_are_accepted_and_refused_as_torch_does(count, rank):
    tally = fuzz(count, seed=count, rank=rank)
    assert min(tally["accepted"], tally["RuntimeError"]) > count / 5 and tally["TypeError"] > count / 20
    assert tally["accepted"] + tally["RuntimeError"] + tally["TypeError"] > 0.95 * count
