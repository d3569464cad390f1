from ekphra_services.v1 import caption_service_pb2 as _caption_service_pb2
from ekphra_services.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Features(_message.Message):
    __slots__ = ("values", "scales")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    scales: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[bytes] = ..., scales: _Optional[_Iterable[float]] = ...) -> None: ...

class Scene(_message.Message):
    __slots__ = ("id", "metadata", "decoding", "model", "features", "objects", "attributes", "picture", "on_white", "previews")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PreviewsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    DECODING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    ON_WHITE_FIELD_NUMBER: _ClassVar[int]
    PREVIEWS_FIELD_NUMBER: _ClassVar[int]
    id: str
    metadata: _containers.ScalarMap[str, str]
    decoding: _result_pb2.Decoding
    model: str
    features: Features
    objects: _containers.RepeatedCompositeFieldContainer[_result_pb2.Object]
    attributes: _containers.RepeatedCompositeFieldContainer[_result_pb2.Attribute]
    picture: bytes
    on_white: bool
    previews: _containers.ScalarMap[int, bytes]
    def __init__(self, id: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ..., decoding: _Optional[_Union[_result_pb2.Decoding, _Mapping]] = ..., model: _Optional[str] = ..., features: _Optional[_Union[Features, _Mapping]] = ..., objects: _Optional[_Iterable[_Union[_result_pb2.Object, _Mapping]]] = ..., attributes: _Optional[_Iterable[_Union[_result_pb2.Attribute, _Mapping]]] = ..., picture: _Optional[bytes] = ..., on_white: _Optional[bool] = ..., previews: _Optional[_Mapping[int, bytes]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("scene", "result", "previews")
    class PreviewsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    SCENE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    PREVIEWS_FIELD_NUMBER: _ClassVar[int]
    scene: Scene
    result: _result_pb2.Result
    previews: _containers.ScalarMap[int, bytes]
    def __init__(self, scene: _Optional[_Union[Scene, _Mapping]] = ..., result: _Optional[_Union[_result_pb2.Result, _Mapping]] = ..., previews: _Optional[_Mapping[int, bytes]] = ...) -> None: ...

class Handoff(_message.Message):
    __slots__ = ("outcome", "origin", "output_topic", "picture")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOPIC_FIELD_NUMBER: _ClassVar[int]
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    origin: str
    output_topic: str
    picture: bytes
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ..., origin: _Optional[str] = ..., output_topic: _Optional[str] = ..., picture: _Optional[bytes] = ...) -> None: ...

class EncodeRequest(_message.Message):
    __slots__ = ("input", "preview_sides")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_SIDES_FIELD_NUMBER: _ClassVar[int]
    input: _caption_service_pb2.CaptionRequest
    preview_sides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, input: _Optional[_Union[_caption_service_pb2.CaptionRequest, _Mapping]] = ..., preview_sides: _Optional[_Iterable[int]] = ...) -> None: ...

class EncodeResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ...) -> None: ...

class DetectRequest(_message.Message):
    __slots__ = ("input",)
    INPUT_FIELD_NUMBER: _ClassVar[int]
    input: Scene
    def __init__(self, input: _Optional[_Union[Scene, _Mapping]] = ...) -> None: ...

class DetectResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("input",)
    INPUT_FIELD_NUMBER: _ClassVar[int]
    input: Scene
    def __init__(self, input: _Optional[_Union[Scene, _Mapping]] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ...) -> None: ...

class DecodeRequest(_message.Message):
    __slots__ = ("input",)
    INPUT_FIELD_NUMBER: _ClassVar[int]
    input: Scene
    def __init__(self, input: _Optional[_Union[Scene, _Mapping]] = ...) -> None: ...

class DecodeResponse(_message.Message):
    __slots__ = ("outcome",)
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ...) -> None: ...
