"""What a set of files holds: as their manifests say, and as is inferred for the files that none lists."""

from collections.abc import Sequence
from typing import Any

from tfpipe.errors import InputError
from tfpipe.records.discovery import FoundShard, describe
from tfpipe.records.features import Feature, Layout, common_features
from tfpipe.records.survey import FeatureInference


class Schema:
    """Whoever reads the unlisted files adds their records to `inference`."""

    def __init__(self, found: Sequence[FoundShard]) -> None:
        self.inference = FeatureInference()
        self._manifests = {item.folder: item.manifest for item in found if item.manifest}
        self._name = describe([item.path for item in found if not item.manifest] or [found[0].path])

    @property
    def metadata(self) -> dict[str, Any]:
        """That of the one data set that the files are from, if there is one."""
        manifests = list(self._manifests.values())
        return manifests[0].metadata if len(manifests) == 1 else {}

    @property
    def layout(self) -> Layout:
        layouts = [manifest.layout for manifest in self._manifests.values()]
        return common_layout([*layouts, self.inference.layout] if self._uses_inference else layouts)

    def features(self) -> dict[str, Feature]:
        sources = {folder: manifest.features for folder, manifest in self._manifests.items()}
        if self._uses_inference:
            sources[self._name] = self.inference.features(self._name)
        return common_features(sources)

    @property
    def _uses_inference(self) -> bool:
        return self.inference.has_records or not self._manifests


def common_layout(layouts: list[Layout]) -> Layout:
    if Layout.RAW in layouts and len(set(layouts)) > 1:
        raise InputError("some of these files hold Examples and some do not; read them apart, or with features='raw'.")
    return Layout.SEQUENCE_EXAMPLE if Layout.SEQUENCE_EXAMPLE in layouts else layouts[0]
