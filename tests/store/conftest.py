import pytest

from dtransx.store.folder import Folder


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    place = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path / "folder"
    return Folder(str(place))
