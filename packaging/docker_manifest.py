"""Prints the manifest.json with which `docker load` also accepts an OCI layout that holds one image."""
import json
import sys
from pathlib import Path
from typing import Any


def blob_path(descriptor: dict[str, Any]) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def main(layout: Path) -> None:
    [image] = json.loads((layout / "index.json").read_text())["manifests"]
    manifest = json.loads((layout / blob_path(image)).read_text())
    print(json.dumps([{"Config": blob_path(manifest["config"]),
                       "RepoTags": [image["annotations"]["org.opencontainers.image.ref.name"]],
                       "Layers": [blob_path(layer) for layer in manifest["layers"]]}]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
