"""A Python loop over Vowpal Wabbit: `MODEL --learn FILE` saves a model, and `MODEL FILE` predicts with it."""

import sys
from pathlib import Path

import orjson
import vw_model
from tuning import configure_gc
from vowpalwabbit import Workspace

model_path, file = sys.argv[1], sys.argv[-1]
if "--learn" in sys.argv:
    vw_model.train(file).save(model_path)
else:
    model = Workspace(quiet=True, testonly=True, initial_regressor=model_path)
    configure_gc()
    with Path(file).open("rb") as lines:
        for line in lines:
            prediction = vw_model.predict(model, orjson.loads(line))
            sys.stdout.buffer.write(orjson.dumps(prediction, option=orjson.OPT_APPEND_NEWLINE))
