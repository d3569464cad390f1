"""A decoding option is declared once, and a caller's choice wins over a server's default."""

import pickle

import click
import pytest
from click.testing import CliRunner
from google.protobuf.descriptor import FieldDescriptor

from ekphra import Decoding, Request
from ekphra.schema.device import Device
from ekphra.schema.options import OPTIONS
from ekphra_services import wire
from ekphra_services.cli.kafka_options import FromEnvironment
from ekphra_services.cli.options import decoding_options, take_decoding
from ekphra_services.v1 import result_pb2
from ekphra_services.v1.caption_service_pb2 import CaptionRequest
from ekphra_services.web.tickets import from_pairs, read_ticket

PROTO_KINDS = {
    FieldDescriptor.TYPE_UINT32: int,
    FieldDescriptor.TYPE_DOUBLE: float,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_STRING: str,
}
SERVER = Decoding(beam=5, sample=True, temperature=0.7, ban="dog", prefix="Alt:", gender_neutral=True)


def from_command_line(*arguments, env=None):
    @click.command(cls=FromEnvironment)
    @decoding_options
    def command(**options):
        return take_decoding(options)

    return CliRunner().invoke(command, arguments, env=env, standalone_mode=False, catch_exceptions=False).return_value


def test_the_proto_has_the_same_options():
    fields = result_pb2.Decoding.DESCRIPTOR.fields
    assert {one.json_name: (PROTO_KINDS[one.type], one.has_presence) for one in fields} == {
        name: (str, False) if option.repeated else (option.kind, True) for name, option in OPTIONS.items()
    }


def test_a_choice_wins_over_a_default_on_every_interface_even_if_it_is_the_usual_value():
    chosen = Decoding(beam=3, sample=False, ban=(), gender_neutral=False)
    for arrived in (
        pickle.loads(pickle.dumps(chosen)),
        wire.request_from_proto(wire.request_to_proto(Request(b"", decoding=chosen))).decoding,
        read_ticket(from_pairs([("beam", "3"), ("sample", "false"), ("ban", ""), ("gender_neutral", "0")])).decoding,
        from_command_line("--beam=3", "--no-sample", "--ban=", "--no-gender-neutral"),
    ):
        assert arrived.over(SERVER) == Decoding(prefix="Alt:")


def test_a_request_that_chooses_nothing_gets_the_defaults():
    message = wire.request_to_proto(Request(b"", decoding=from_command_line()))
    assert wire.with_defaults(wire.request_from_proto(message), SERVER).decoding == SERVER


def test_a_device_is_taken_apart_once_and_survives_a_pickle():
    device = pickle.loads(pickle.dumps(Device("cuda:1-fp32")))
    assert (device.kind, device.name, device.full_precision, device.moved("cpu")) == (
        "cuda",
        "cuda:1",
        True,
        "cpu-fp32",
    )
    assert Device(device) is device
    with pytest.raises(ValueError, match="give auto, cpu"):
        Device("gpu")


def test_a_phrase_in_a_variable_stays_whole():
    assert from_command_line(env={"EKPHRA_BAN": "hot dog,cat"}).ban == ("hot dog", "cat")


def test_a_name_that_is_no_option_is_refused():
    with pytest.raises(ValueError, match="max_words"):
        from_pairs([("max_words", "60")])
    newer = result_pb2.Decoding.FromString(b"\xa0\x06\x01")  # its field 100 is set
    assert "100" in wire.request_from_proto(CaptionRequest(image=b".", decoding=newer)).error.message
