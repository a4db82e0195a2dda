"""Usage: steps_worker.py STEP... Answers a step's name with the microseconds that it takes."""

import sys
import time
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

# Wide enough that training is bound by the GPU, and small enough for twenty workers on one card.
VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH, BATCH = 8192, 3072, 24, 2, 1024, 4
GRAPH_PASSES = 12  # as much reading as a model of 3 billion parameters

Step = Callable[[], object]


def weight(*shape: int) -> torch.Tensor:
    return (
        torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=0.02).requires_grad_()
    )


class Decoder:
    def __init__(self) -> None:
        shapes = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
        self.embedding = weight(VOCABULARY, WIDTH)
        self.layers = [[weight(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.weights = [self.embedding, *(each for layer in self.layers for each in layer)]

    def logits(self, tokens: torch.Tensor, cache: torch.Tensor | None = None) -> torch.Tensor:
        state = functional.embedding(tokens, self.embedding)
        for index, (inward, outward, up, down) in enumerate(self.layers):
            mixed = functional.linear(functional.rms_norm(state, [WIDTH]), inward)
            query, key, value = mixed.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            if cache is not None:
                cache[index, 0, :, :, -1:], cache[index, 1, :, :, -1:] = key, value
                key, value = cache[index]
            seen = functional.scaled_dot_product_attention(
                query, key, value, is_causal=cache is None
            )
            state = state + functional.linear(seen.transpose(1, 2).flatten(2), outward)
            wide = functional.linear(functional.rms_norm(state, [WIDTH]), up)
            state = state + functional.linear(functional.gelu(wide), down)
        return functional.linear(state, self.embedding)


def make_steps(names: Sequence[str]) -> dict[str, Step]:
    model = Decoder()
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), device="cuda")
    cache = weight(LAYERS, 2, 1, HEADS, LENGTH, WIDTH // HEADS).detach()

    def train() -> None:
        logits = model.logits(tokens[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, model.weights)
        with torch.no_grad():
            for each, gradient in zip(model.weights, gradients, strict=True):
                each.sub_(gradient, alpha=1e-3)

    def decode() -> None:
        with torch.no_grad():
            model.logits(tokens[:1, :1], cache).argmax()

    graph = torch.cuda.CUDAGraph()
    decode()
    if "decode-graph" in names:
        with torch.cuda.graph(graph):
            for _ in range(GRAPH_PASSES):
                decode()
    steps: dict[str, Step] = {"train": train, "decode": decode, "decode-graph": graph.replay}
    for name in [*names] * 3:
        steps[name]()
    return steps


def microseconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def main() -> None:
    torch.manual_seed(0)
    # cuDNN's attention compiles a plan for each shape, which takes seconds in each process.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # The backward pass then runs on the pinned thread.
    torch.autograd.set_multithreading_enabled(False)
    steps = make_steps(sys.argv[1:])
    print("=", flush=True)
    for line in sys.stdin:
        name = line.strip()
        # The first step pays for switching the GPU from the previous worker.
        times = [microseconds(steps[name]) for _ in range(3 if name == "decode" else 2)]
        print("=", min(times[1:]), flush=True)


if __name__ == "__main__":
    main()
