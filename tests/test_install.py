"""The package works once installed, away from this checkout."""

import shutil
import site
import sys
from pathlib import Path

import pytest

from repos import run

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_install_runs_the_starter_repo(tmp_path, origin):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "src", copy / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if origin == "wheel":
        run(
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "--no-deps",
            "--no-build-isolation",
            "-w",
            tmp_path,
            copy,
        )
        (package,) = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Add all"]):
            run("git", *step, cwd=copy)
        package = f"git+{copy.as_uri()}"

    # The new environment borrows this one's dependencies, but not its link to the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, work = tmp_path / "env/bin/python", tmp_path / "work"
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(copy)
    where = run(
        python, "-c", "import feast_encodings; print(feast_encodings.__file__)", cwd=tmp_path
    )
    assert where.stdout.startswith(str(packages))

    run(python.with_name("feast-encodings"), "init", work)
    feast = [python, "-c", "from feast.cli.cli import cli; cli()"]
    run(*feast, "apply", cwd=work)
    output = run(*feast, "materialize-incremental", "2100-01-01T00:00:00", cwd=work).stdout
    assert "fraud_risk: v1 is live" in output
    assert "fraud_oof: v1 is live" in output
