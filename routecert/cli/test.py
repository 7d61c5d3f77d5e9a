"""`routecert test`: the two models' own metrics on the evaluation role."""

import math

from routecert.cli.job import Job
from routecert.cli.training import embed_role
from routecert.models.completion import embedding_loader
from routecert.storage import write_json


def main(args: list[str]) -> int:
    job = Job("test", args)
    job.prepare()
    task, reference, completion = job.data.task, job.reference_module, job.completion_module
    reference.build(task)
    reference.network = job.models["reference"].reference(task)
    completion.build(task, reference.network.shape.embedding_size)
    completion.network = job.models["completion"].completion()
    with job.working():
        embedded = embedding_loader(embed_role(job, reference.network, "evaluation"), train=False)
        metrics: dict[str, float] = {}
        for module, loader in ((reference, job.data.loader("evaluation")), (completion, embedded)):
            # One device: a distributed sampler would count some cases twice.
            metrics |= job.trainer(None, devices=1, strategy="auto").test(module, loader, verbose=False)[0]
        write_json(
            job.run.root / "metrics.json", {k: v if math.isfinite(v) else None for k, v in metrics.items()}
        )
        width = max(map(len, metrics))
        print("\n".join(f"{name:<{width}}  {value:.4f}" for name, value in metrics.items()))
    return 0
