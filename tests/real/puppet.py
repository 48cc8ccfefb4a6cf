"""Writes a 260 KB GGUF model that says fixed tokens at temperature 0, whatever the prompt.

Its one transformer block is all zeros, so the model is a table from the last token to the next.
That is enough to make a real server's tokenizer, sampler and parsers do their real work.
"""

import gguf
import numpy as np

WIDTH = 64
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TURN = SPECIAL.index("<|im_end|>")

# GPT-2's spelling of each byte as a printable character.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
CHARACTERS = {byte: chr(byte) for byte in _PRINTABLE}
CHARACTERS |= {byte: chr(256 + at) for at, byte in enumerate(_OTHERS)}


def write_puppet(path, pieces):
    """The pieces are distinct, and none is a bare line break, which ends the prompt."""
    said = [
        "".join(CHARACTERS[byte] for byte in (p if isinstance(p, bytes) else p.encode()))
        for p in pieces
    ]
    assert len(set(said)) == len(said) < WIDTH and CHARACTERS[10] not in said
    vocabulary = list(dict.fromkeys([*SPECIAL, *CHARACTERS.values(), "zz", *said]))
    ids = [vocabulary.index(piece) for piece in said]
    state_after = np.zeros(len(vocabulary), int)
    state_after[ids] = range(1, len(ids) + 1)
    output = np.zeros((len(vocabulary), WIDTH), np.float32)
    output[[*ids, END_OF_TURN], range(len(ids) + 1)] = 4

    writer = gguf.GGUFWriter(path, "llama")
    _describe(writer, vocabulary)
    writer.add_tensor("token_embd.weight", np.eye(WIDTH, dtype=np.float32)[state_after])
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _describe(writer, vocabulary):
    writer.add_block_count(1)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_merges(["z z"])
    types = [gguf.TokenType.CONTROL if t in SPECIAL else gguf.TokenType.NORMAL for t in vocabulary]
    writer.add_token_types(types)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(END_OF_TURN)
    writer.add_add_bos_token(False)
