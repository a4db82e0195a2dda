"""Usage: cold_worker.py WORK [JSON]. One arm of bench/cold.py; JSON has the work's settings.

It imports what it needs, and then answers each line: "load"; "work SECONDS" with the milliseconds
that it took and the tokens or rounds done; and "check" with numbers that depend on all weights.
`transformers` also answers "slice" as it does "work", after each few layers, until "enough".
"""

import contextlib
import ctypes
import json
import os
import random
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

VOCABULARY, WIDTH, WIDE, LAYERS = 152_064, 5120, 13_824, 48  # Qwen2.5-14B's
LAYERS_IN_A_SLICE = 4


class Work(Protocol):
    def load(self) -> None: ...
    def step(self) -> int: ...
    def check(self) -> list[float]: ...


class Vllm:
    """`prompts` of `length` tokens at once, each for `reply` more."""

    def __init__(self, port: int, prompts: int, length: int, reply: int, **engine: Any) -> None:
        os.environ["VLLM_PORT"] = str(port)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        if "cpu_offload_gb" in engine:  # which the default runner of 0.26 ignores
            os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"
        import vllm
        import vllm.v1.worker.gpu_worker

        self.vllm, self.shape = vllm, (prompts, length, reply)
        self.settings = engine | {
            "load_format": "dummy",
            "skip_tokenizer_init": True,
            "enable_prefix_caching": False,
            "gpu_memory_utilization": 0.02,  # it only has to pass: the cache's size is given
            "max_model_len": 2048,
            "max_num_seqs": prompts,
            "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        }
        vllm.EngineArgs(**self.settings).create_model_config()  # slow once, and needs no GPU

    def load(self) -> None:
        self.engine = self.vllm.LLM(**self.settings)

    def generate(self, prompts: list[list[int]], **sampling: Any) -> Any:
        settings = self.vllm.SamplingParams(ignore_eos=True, detokenize=False, **sampling)
        batch = [{"prompt_token_ids": prompt} for prompt in prompts]
        return self.engine.generate(batch, settings, use_tqdm=False)

    def step(self) -> int:
        """Tokens are drawn at random, so that a mixture of experts uses all of them."""
        count, length, reply = self.shape
        prompts = [random.choices(range(300, 30000), k=length) for _ in range(count)]
        self.generate(prompts, max_tokens=reply, temperature=1)
        return reply if count == 1 else 1

    def check(self) -> list[float]:
        (answer,) = self.generate(
            [list(range(1000, 1008))], max_tokens=4, temperature=0, logprobs=1
        )
        return [answer.outputs[0].cumulative_logprob]


class Llama:
    """llama-server, which answers one short prompt at a time."""

    def __init__(self, model: str, port: int, flags: str = "--n-gpu-layers 99") -> None:
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from engines.servers import LlamaCpp

        self.client = LlamaCpp(port, lambda: 120)
        self.words = ["setpriv", "--pdeathsig", "KILL", "llama-server", "--model", model]
        self.words += [*map(str, LlamaCpp.flags(port)), *flags.split(), "--fit", "off"]
        self.words += ["--ctx-size", "2048", "--parallel", "1", "--cache-ram", "0"]
        self.words += ["--threads", str(max(1, len(os.sched_getaffinity(0)) // 2))]

    def load(self) -> None:
        server = subprocess.Popen(self.words, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        while server.poll() is None:
            with contextlib.suppress(OSError):
                self.client.ask("/health")
                self.step()  # a build without this GPU's code compiles it now
                return
            time.sleep(0.1)
        sys.exit("llama-server has ended")

    def step(self) -> int:
        tokens: int = self.client.complete([[random.randrange(300, 30000)]], 32)
        return tokens

    def check(self) -> list[float]:
        return list(self.client.log_probabilities())


class Transformers:
    def __init__(self) -> None:
        import torch
        import transformers

        self.torch = torch
        torch.set_grad_enabled(False)
        config = transformers.Qwen2Config(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=WIDE,
            num_hidden_layers=LAYERS,
            num_attention_heads=40,
            num_key_value_heads=8,
            tie_word_embeddings=False,
        )
        with torch.device("meta"):
            self.model = transformers.Qwen2ForCausalLM(config).half().eval()

    def load(self) -> None:
        """As `from_pretrained` does, it takes one block for all the weights and cuts that up."""
        torch = self.torch
        size = sum(weight.nbytes for weight in self.model.parameters())
        torch.empty(size, dtype=torch.uint8, device="cuda")
        torch.manual_seed(0)
        for weight in self.model.to_empty(device="cuda").parameters():
            weight.normal_(std=0.02)
        for buffer in self.model.buffers():
            buffer.uniform_()
        self.prompt = torch.tensor([[1000]], device="cuda")

    def generate(self, tokens: int) -> Any:
        return self.model.generate(
            self.prompt,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )

    def step(self) -> int:
        self.generate(8).sequences.cpu()
        return 8

    def work_in_slices(self, end_slice: Callable[[float], None]) -> None:
        """Each slice waits for the GPU, so that none of its time falls into another arm's turn."""

        def hook(*_: object) -> None:
            self.torch.cuda.synchronize()
            end_slice(LAYERS_IN_A_SLICE / LAYERS)

        with contextlib.ExitStack() as hooks:
            for layer in self.model.model.layers[::LAYERS_IN_A_SLICE]:
                hooks.enter_context(layer.register_forward_hook(hook))
            while True:
                self.step()

    def check(self) -> list[float]:
        return [zlib.crc32(self.torch.cat(self.generate(3).logits).cpu().numpy().tobytes())]


class Jax:
    """The same matrices, without attention, in XLA's one pool."""

    def __init__(self, pool: int) -> None:
        os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # or arms would round differently
        import jax

        self.jax, self.pool = jax, pool

    def load(self) -> None:
        driver, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
        driver.cuInit(0)
        driver.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(self.pool / total.value)
        jax, numpy = self.jax, self.jax.numpy

        def noise(seed: Any, rows: int, columns: int) -> Any:
            index = jax.lax.iota("uint32", rows * columns).reshape(rows, columns)
            mixed = (index + seed) * numpy.uint32(2654435761)
            mixed = (mixed ^ mixed >> 15) * numpy.uint32(2246822519)
            return (((mixed >> 20).astype("float32") - 2047.5) / 60000).astype("bfloat16")

        def normalise(state: Any) -> Any:
            return state * jax.lax.rsqrt((state * state).mean() + 1e-6)

        def layer(state: Any, qkv: Any, out: Any, gate_up: Any, down: Any) -> Any:
            mixed = normalise(state) @ qkv.T
            state += (mixed[:, :WIDTH] + mixed[:, WIDTH:].mean()) @ out.T
            gate, up = numpy.split(normalise(state) @ gate_up.T, 2, axis=1)
            return state + (jax.nn.silu(gate) * up) @ down.T

        def token(last: Any, embedding: Any, layers: Any, head: Any) -> Any:
            state = embedding[last]
            for weights in layers:
                state = layer(state, *weights)
            logits = normalise(state) @ head.T
            return logits.argmax(-1), logits

        make, seeds = jax.jit(noise, static_argnums=(1, 2)), map(numpy.uint32, range(1000))
        shapes = (WIDTH + 2048, WIDTH), (WIDTH, WIDTH), (2 * WIDE, WIDTH), (WIDTH, WIDE)
        self.weights = (
            make(next(seeds), VOCABULARY, WIDTH),
            [[make(next(seeds), *shape) for shape in shapes] for _ in range(LAYERS)],
            make(next(seeds), VOCABULARY, WIDTH),
        )
        self.token, self.first = jax.jit(token), numpy.array([1000])
        self.generate(1)

    def generate(self, tokens: int) -> Any:
        last = self.first
        for _ in range(tokens):
            last, logits = self.token(last, *self.weights)
        return self.jax.device_get(logits)

    def step(self) -> int:
        self.generate(16)
        return 16

    def check(self) -> list[float]:
        return [zlib.crc32(self.generate(3).tobytes())]


class Pipeline:
    """Three models of 2 GiB, as for images: an encoder, 20 steps of a denoiser, and a decoder."""

    def __init__(self, offload: bool = False) -> None:
        import accelerate
        import torch

        self.torch, self.accelerate, self.offload = torch, accelerate, offload
        torch.set_grad_enabled(False)

    def load(self) -> None:
        torch, nn = self.torch, self.torch.nn
        torch.manual_seed(0)
        self.models, self.hook = [], None
        for _ in range(3):
            model = nn.Sequential()
            for _ in range(16):
                model.append(nn.LayerNorm(4096, device="cuda", dtype=torch.half))
                model.append(nn.Linear(4096, 8192, device="cuda", dtype=torch.half))
                model.append(nn.GELU())
                model.append(nn.Linear(8192, 4096, device="cuda", dtype=torch.half))
            if self.offload:  # what diffusers' enable_model_cpu_offload does
                model, self.hook = self.accelerate.cpu_offload_with_hook(model, 0, self.hook)
                torch.cuda.empty_cache()
            self.models.append(model)
        self.prompt = torch.randn(256, 4096, device="cuda", dtype=torch.half)

    def draw(self) -> Any:
        encoder, denoiser, decoder = self.models
        state = encoder(self.prompt).repeat(4, 1)
        for _ in range(20):
            state = state + denoiser(state) / 20
        image = decoder(state).cpu()
        if self.hook:
            self.hook.offload()
        return image

    def step(self) -> int:
        self.image = self.draw()
        return 1

    def check(self) -> list[float]:
        return [zlib.crc32(self.image.numpy().tobytes())]


def say(*numbers: float) -> None:
    print("\n=", *numbers, flush=True)


def serve_slices(work: Transformers) -> None:
    start = time.perf_counter()

    def end_slice(tokens: float) -> None:
        nonlocal start
        say(1e3 * (time.perf_counter() - start), tokens)
        if sys.stdin.readline() != "slice\n":
            raise EOFError
        start = time.perf_counter()

    with contextlib.suppress(EOFError):
        work.work_in_slices(end_slice)


def serve(work: Work) -> None:
    say()
    for line in sys.stdin:
        verb, *arguments = line.split()
        answer: list[float] = []
        if verb == "load":
            work.load()
        elif verb == "check":
            answer = work.check()
        elif verb == "slice" and isinstance(work, Transformers):
            serve_slices(work)
        else:
            start, done = time.perf_counter(), work.step()
            while time.perf_counter() < start + float(arguments[0]):
                done += work.step()
            answer = [1e3 * (time.perf_counter() - start), done]
        say(*answer)


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's names would hide the frameworks' own modules
    kinds: dict[str, Any] = {
        each.__name__.lower(): each for each in (Vllm, Llama, Transformers, Jax, Pipeline)
    }
    serve(kinds[sys.argv[1]](**json.loads(sys.argv[2])))
