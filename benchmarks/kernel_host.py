"""The host's time for a repeated eager call of tilegemm, beside a bare Triton launch of the same kernel. Needs a GPU.

The problem is so small that the GPU keeps up, and the clock stops before it is waited for.
"""

import time

import torch

import tilegemm
from tilegemm import launch, problem

CALLS, ROUNDS = 500, 9


def host_us(call) -> float:
    call()
    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(CALLS):
            call()
        rounds.append((time.perf_counter() - began) / CALLS * 1e6)
    return min(rounds)


if __name__ == "__main__":
    a, b, out = (torch.randn(256, 256, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    weight, config = b.clone().requires_grad_(), tilegemm.plan(a, b)
    launcher = launch.launcher_for(problem.problem_of(a, b, None), a, b, out, "")
    arguments, kernel = launcher.arguments(a, b, out, None, None), launcher.kernel[(launcher.plan.clusters,)]
    compiled = launcher.compile(arguments)[launcher.plan.clusters, 1, 1]
    calls = {
        "kernel[grid](...), with descriptors made beforehand": lambda: kernel(*arguments, **launcher.options),
        "the compiled kernel, which skips Triton's search of its cache": lambda: compiled(*arguments),
        "tilegemm.matmul": lambda: tilegemm.matmul(a, b),
        "with out and config": lambda: tilegemm.matmul(a, b, out=out, config=config),
        "with a gradient, through torch's dispatcher": lambda: tilegemm.matmul(a, weight),
        "torch.matmul": lambda: torch.matmul(a, b),
    }
    times = {name: host_us(call) for name, call in calls.items()}
    for name, us in times.items():
        print(f"{us:6.1f} us  {us / next(iter(times.values())):5.2f}  {name}")
