"""Data sets in S3 and on the web."""

import io
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ekphra import Decoding
from ekphra.datasets import files
from ekphra_services.inputs import remote
from ekphra_services.inputs.listing import list_entries
from ekphra_services.kafka.submit import as_items
from scripts.image_host import ImageHost
from tests.support.data_sets import ids, read, write_tar, write_zip

MEMBERS = {f"{n}.jpg": b"%d" % n * 900 for n in range(9)}


@pytest.fixture
def put(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(files, "BLOCK", 4096)
    remote._s3.cache_clear()

    def put(key, data):
        s3.client.put_object(Bucket="photos", Key=key, Body=data)
        return f"s3://photos/{key}"

    return put


def test_archives_and_parquet_are_read_in_ranges(put, tmp_path):
    pq.write_table(pa.table({"image": list(MEMBERS.values())}), table := io.BytesIO(), row_group_size=4)
    uris = [
        put("sets/a.tar", write_tar(tmp_path / "a", MEMBERS).read_bytes()),
        put("sets/b.tgz", write_tar(tmp_path / "b", MEMBERS, "w:gz").read_bytes()),
        put("sets/c.parquet", table.getvalue()),
        put("sets/d.zip", write_zip(tmp_path / "d", MEMBERS).read_bytes()),
    ]
    outcomes = read(*uris, "s3://photos/sets/absent.tar")
    assert [image for _, image, _ in outcomes] == [*MEMBERS.values()] * 4 + ["not_found"]
    assert ids("s3://photos/sets") == ids(*uris[:3])
    assert pickle.loads(pickle.dumps(next(list_entries(uris)))).load() == MEMBERS["0.jpg"]


def test_a_shard_that_is_replaced_meanwhile_gives_no_other_images_bytes(put, tmp_path):
    uri = put("changing/a.tar", write_tar(tmp_path / "a", MEMBERS).read_bytes())
    entry = next(list_entries([uri]))
    put("changing/a.tar", write_tar(tmp_path / "a", dict(reversed(MEMBERS.items()))).read_bytes())
    files._remote_block.cache_clear()
    with pytest.raises(ValueError, match="replaced"):
        entry.load()


def test_a_prefix_is_listed_as_a_folder_is(put):
    for key, data in {
        "0.jpg": b"A",
        "0.json": b'{"n": 1}',
        "._0.jpg": b".",
        "@eaDir/0.jpg": b".",
        "a.txt": b".",
    }.items():
        put(f"loose/{key}", data)
    (entry,) = list_entries(["s3://photos/loose"])
    assert (entry.id, entry.metadata) == ("s3://photos/loose/0.jpg", {"n": "1"})
    assert next(list_entries([put("loose/0.jpg", b"B")])).stamp != entry.stamp
    assert ids(put("loose/list.csv", b"image\n0.jpg")) == ["0.jpg"]
    assert next(list_entries(["s3://photos/loose/list.csv"])).place == entry.place


def test_a_url_fails_alone_and_one_that_fails_once_is_tried_again(tmp_path):
    with ImageHost(b"cat") as host:
        names = ["cat", "404", "flaky", "huge", "moved"]
        (tmp_path / "a.csv").write_text("n,link\n" + "".join(f"{name},{host.url}/{name}\n" for name in names))
        outcomes = {id: image for id, image, _ in read(tmp_path / "a.csv", f"{host.url}/a", id_column="n")}
    assert outcomes == dict.fromkeys([*names, f"{host.url}/a"], b"cat") | {"404": "not_found", "huge": "too_large"}


def test_a_table_on_the_web_cannot_name_a_local_file():
    with ImageHost(f"image\n{__file__}".encode()) as host:
        (entry,) = list_entries([f"{host.url}/a.csv?signature=1"])
    assert entry.place.origin == f"{host.url}{__file__}"


def test_submit_downloads_urls_unless_the_workers_are_to(tmp_path):
    with ImageHost(b"cat") as host:
        (tmp_path / "a.csv").write_text(f"sku,image,size\n7,{host.url}/a,S\n8,s3://photos/b.jpg,M\n9,absent.jpg,L")
        entries = list(list_entries([str(tmp_path / "a.csv")], id_column="sku"))
        cat, named, absent = as_items(entries, Decoding(), by_url=False)
    assert (cat.id, cat.image, cat.metadata) == ("7", b"cat", {"size": "S"})
    assert (named.uri, absent.image.code) == ("s3://photos/b.jpg", "not_found")
    assert next(as_items(entries, Decoding(), by_url=True)).uri == f"{host.url}/a"
