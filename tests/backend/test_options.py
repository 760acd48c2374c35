import re
from pathlib import Path

import pytest

from delegate import Delegate, OptionError, Options


def test_strings_and_keywords_agree_in_any_order():
    strings = {
        "save-cached-network": "TRUE",
        "backends": "CpuAcc, CpuRef",
        "number-of-threads": "2",
        "enable-fast-math": "false",
        "debug-data": "0",
        "logging-severity": "Info",
        "exclude-nodes": "3,4",
        "cached-network-filepath": "a.bin",
    }
    expected = Options(
        backends=["CpuAcc", "CpuRef"],
        number_of_threads=2,
        logging_severity="info",
        exclude_nodes=[3, 4],
        cached_network_filepath=Path("a.bin"),
        save_cached_network=True,
    )
    assert Options.parse(strings) == Options.parse(dict(reversed(strings.items()))) == expected
    assert expected.enable_fast_math is expected.debug_data is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fast-math": "true"}, "unknown option 'fast-math'; did you mean 'enable-fast-math'?"),
        ({"num_threads": 2}, "did you mean 'number_of_threads'?"),
        ({"enable-fast-math": "maybe"}, "enable-fast-math takes true or false, not 'maybe'"),
        ({"number-of-threads": "-1"}, "number-of-threads takes a whole number, 0 or more, not '-1'"),
        ({"logging-severity": "loud"}, "logging-severity takes one of trace, debug"),
        ({"serialize-to-dot": True}, "serialize-to-dot takes a path, not True"),
        ({"save-cached-network": "true"}, "save-cached-network needs cached-network-filepath"),
        ({"exclude-ops": "RESHAP"}, "did you mean 'RESHAPE'?"),
        ({"backends": ""}, "the list of backends is empty"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        Delegate(**{"backends": "CpuRef", **options})


def test_arm_nn_keys_without_meaning_here_give_one_warning():
    keys = """dynamic-backends-path gpu-mlgo-tuning-file gpu-kernel-profiling-enabled infer-output-shape
        allow-expanded-dims memory-import internal-profiling-detail enable-external-profiling timeline-profiling
        outgoing-capture-file incoming-capture-file file-only-external-profiling counter-capture-period
        profiling-file-format reduce-fp32-to-bf16""".split()  # noqa: SIM905
    with pytest.warns(UserWarning, match=", ".join(keys)) as caught:
        assert Options.parse(dict.fromkeys(keys, "1")) == Options()
    assert len(caught) == 1
