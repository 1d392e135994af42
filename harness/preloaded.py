"""State that forked workers inherit: imported libraries and loaded kernels, but no threads or connections."""

import gc
import importlib

from dishstream.registry.versions import TEXT_PART
from dishstream.serving.dish_predictor import warm_up_kernels
from dishstream.settings import Settings
from dishstream.training.trainer import Trainer
from harness.dishes import build_examples, generate_dishes

for module in (
    "pytest",
    "dishstream_workers.runner",
    "dishstream_workers.learner.worker",
    "dishstream_workers.text",
    "dishstream.log.kafka.session",
):
    importlib.import_module(module)
warm_up_kernels(Settings())
# Training uses one PyTorch thread, so it creates no thread pool that a fork would corrupt.
trainer = Trainer(Settings())
trainer.learn(build_examples(generate_dishes(300)))
trainer.parts[TEXT_PART].evaluate_snapshot(force=False)
gc.freeze()
