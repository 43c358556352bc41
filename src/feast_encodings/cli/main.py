"""The command's entry point. Feast is imported only once a command needs it."""

from pathlib import Path
from typing import Any

import click

from feast_encodings.cli import (
    analysis_commands,
    follow,
    init,
    training_set,
    upkeep_commands,
    versions_commands,
)
from feast_encodings.cli.repo import Repo
from feast_encodings.errors import DriftError, EncodingError


class _Failure(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DriftError as error:
            raise click.ClickException(str(error)) from None
        except (EncodingError, OSError) as error:
            raise _Failure(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        init.init,
        *versions_commands.COMMANDS,
        *upkeep_commands.COMMANDS,
        *analysis_commands.COMMANDS,
        training_set.training_set,
        training_set.replay,
        follow.follow,
    ],
)
@click.option(
    "--chdir",
    "-c",
    type=click.Path(path_type=Path),
    default=".",
    envvar="FEATURE_REPO_DIR_ENV_VAR",
    help="The feature repo, by default the current directory.",
)
@click.option(
    "--feature-store-yaml",
    "-f",
    type=click.Path(path_type=Path),
    envvar="FEAST_FS_YAML_FILE_PATH",
    help="The repo's configuration, by default its feature_store.yaml.",
)
@click.version_option(package_name="feast-encodings")
@click.pass_context
def main(context: click.Context, chdir: Path, feature_store_yaml: Path | None) -> None:
    """Manage the versions of a Feast repo's target encodings."""
    context.obj = Repo(chdir.absolute(), feature_store_yaml or chdir / "feature_store.yaml")
