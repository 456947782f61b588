import torch
from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer


def load(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = ORTModelForCausalLM.from_pretrained(folder, use_cache=True)

    def generate():
        prompt = tokenizer("The old lighthouse stood at the edge of the cliff, and", return_tensors="pt")
        options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False}
        made = model.generate(**prompt, **options, output_logits=True, return_dict_in_generate=True)
        return {"text": tokenizer.decode(made.sequences[0]), "logits": torch.cat(made.logits).numpy()}

    return generate
