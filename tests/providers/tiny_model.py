"""A model with random weights and one token a byte, built on the spot."""

from tests import needs

PLAIN = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{{ '<|start|>assistant\n' }}"
)
WINDOW = 4096


def tokenizer(chat_template=PLAIN):
    transformers, tokenizers = needs.module("transformers"), needs.module("tokenizers")
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    letters = {letter: token for token, letter in enumerate(sorted(bytewise.alphabet()))}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    inner.pre_tokenizer = bytewise(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<|start|>", "<|end|>"])
    inner.add_tokens(["<tool_call>", "</tool_call>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|end|>", chat_template=chat_template
    )


def save(folder, *, dtype="float32", kind="llama", **settings):
    """Write a model that never ends its turn and writes only printable ASCII, when greedy."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    words = tokenizer()
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(words),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=WINDOW,
        initializer_range=0.5,
        eos_token_id=words.eos_token_id,
        **settings,
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.lm_head.weight.data[94:] = 0
    network.to(getattr(torch, dtype)).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
