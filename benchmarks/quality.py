"""How good a model each encoding gives: one LightGBM, trained on the past, tested on the future."""

import tempfile

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold as Folds
from sklearn.preprocessing import TargetEncoder

from data_sets import DATA_SETS
from feast_encodings import HORIZONS, Expanding, KFold, Target
from harness import quiet
from repos import Repo

TARGET = Target("label", known_at="known_at")


def run_quality(names=DATA_SETS):
    scores, audits = {}, {}
    for name in names:
        data = DATA_SETS[name]()
        column = f"{name} {'AUC' if data.is_binary else 'RMSE'}"
        scores[column] = pd.DataFrame(_scores(data, *split) for split in data.splits).mean()
        audits[column] = _audit(data)
    table = pd.DataFrame(scores).map("{:.3f}".format)
    table.loc["findings of `audit`"] = audits
    print(f"| | {' | '.join(table)} |\n|---|{'--:|' * len(scores)}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(row)} |")


def _scores(data, start, end):
    times = data.rows.event_timestamp
    cutoff, rows = times.quantile(start), data.rows[times <= times.quantile(end)]
    train, test = rows[rows.known_at < cutoff], rows[rows.event_timestamp >= cutoff]
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(folder)
        plain = {"keys": data.keys, "target": TARGET, "scheme": Expanding(data.every)}
        views = {
            "`Expanding`, `Mean()`": repo.view(**plain),
            "`Expanding`, `HORIZONS`": repo.view(**plain, statistics=HORIZONS),
            "`KFold`, `Mean()`": repo.view(**plain | {"scheme": KFold("row")}),
        }
        repo.write(train)
        with quiet():
            suggestion = repo.encodings.suggest(
                repo.view(**plain), inputs=data.inputs, row_id="row"
            )
    encoded = {
        "no encoding": [np.zeros((len(part), 0)) for part in (train, test)],
        "scikit-learn's `TargetEncoder`": _by_scikit_learn(data, train, test),
        **{
            name: _by_feast(view, rows, cutoff, train, test)
            for name, view in (views | {"`suggest`": suggestion.view}).items()
        },
    }
    predicted = {name: _lightgbm(data, train, test, *each) for name, each in encoded.items()}
    predicted = {"CatBoost, 250 trees": _catboost(data, train, test), **predicted}
    metric = roc_auc_score if data.is_binary else root_mean_squared_error
    return {name: metric(test.label, each) for name, each in predicted.items()}


def _by_feast(view, rows, cutoff, *parts):
    """A fitted view's version is of the training period. Under Expanding, labels keep coming."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        repo = Repo(folder)
        repo.write(rows)
        repo.store.apply([view])
        repo.materialize(cutoff.floor("us").to_pydatetime())
        names = [feature.name for feature in view.features]
        return [repo.offline(part, view)[names].to_numpy(float) for part in parts]


def _categories(data, rows):
    keys = [[key] if isinstance(key, str) else list(key) for key in data.keys]
    return pd.DataFrame({"/".join(key): rows[key].map(str).agg("/".join, axis=1) for key in keys})


def _by_scikit_learn(data, train, test):
    kind, folds = "binary" if data.is_binary else "continuous", Folds(shuffle=True, random_state=0)
    encoder = TargetEncoder(target_type=kind, cv=folds)
    fitted = encoder.fit_transform(_categories(data, train), train.label)
    return fitted, encoder.transform(_categories(data, test))


def _lightgbm(data, train, test, of_train, of_test):
    import lightgbm

    options = {"objective": "binary" if data.is_binary else "l2", "learning_rate": 0.05}
    inputs = [part[data.inputs].to_numpy(float) for part in (train, test)]
    rows = lightgbm.Dataset(np.hstack([inputs[0], of_train]), train.label)
    model = lightgbm.train(options | {"verbose": -1, "deterministic": True}, rows, 200)
    return model.predict(np.hstack([inputs[1], of_test]))


def _catboost(data, train, test):
    import catboost

    train_x, test_x = (_categories(data, part).join(part[data.inputs]) for part in (train, test))
    make = catboost.CatBoostClassifier if data.is_binary else catboost.CatBoostRegressor
    model = make(iterations=250, verbose=0, allow_writing_files=False)
    model.fit(train_x, train.label, cat_features=list(range(len(data.keys))))
    return model.predict_proba(test_x)[:, 1] if data.is_binary else model.predict(test_x)


def _audit(data):
    with tempfile.TemporaryDirectory() as folder, quiet():
        repo = Repo(folder)
        repo.write(data.rows)
        view = repo.view(
            keys=data.keys, target=TARGET, scheme=Expanding(data.every), statistics=HORIZONS
        )
        findings = repo.encodings.audit(view).findings
    return ", ".join(check.name for check in findings) or "none"
