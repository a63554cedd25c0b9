"""The settings for using a model, here or through a server."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from xlnet_tf.config.fields import Settings, setting
from xlnet_tf.errors import listing, require

POOLINGS = ("mean", "max", "cls")


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(Settings):
    layer: int = setting(-1, "The layer to read: 0 is the embeddings, and -1 the last.")
    pooling: str | None = setting(
        None,
        "How the tokens' vectors are pooled. By default mean, or as a sentence-transformers model does.",
        choices=POOLINGS,
    )
    normalize: bool | None = setting(
        None,
        "Scale each vector to length 1, so that a dot product is a cosine. "
        "By default only if a sentence-transformers model does.",
    )


@dataclass(frozen=True, kw_only=True)
class FillOptions(Settings):
    top_k: int = setting(5, "Candidates to show.")
    beam_size: int | None = setting(None, "Candidates to keep while searching. By default 10, or `top_k=`.")
    max_pieces: int = setting(1, "The most pieces in one blank.")


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(Settings):
    orders: int = setting(0, "Average over this many sampled orders; 0 is left to right.")
    seed: int = setting(0, "The random seed for the orders.", least=0)


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(Settings):
    batch_size: int = setting(8, "Prompts to continue at once.", least=1)


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    max_new_tokens: int = setting(64, "The most tokens to add.", least=1)
    temperature: float = setting(1.0, "Lower is less random; 0 is greedy.", least=0)
    top_k: int = setting(0, "Sample from this many tokens; 0 is all.", least=0)
    top_p: float = setting(1.0, "Sample from the fewest tokens that hold this much probability.")
    repetition_penalty: float = setting(1.0, "Above 1, tokens already used are less likely.", least=1)
    seed: int | None = setting(None, "The random seed for sampling.", least=0)
    mode: str = setting(
        "frozen",
        "frozen reads the prompt once, and caches it; exact reads all again for each token.",
        choices=("frozen", "exact"),
    )
    filler: str | None = setting(
        None, "Text to put before a short prompt, in place of the built-in paragraph. It is never shown."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}.", "top_p")

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Sampling":
        known = [field.name for field in dataclasses.fields(cls)]
        unknown = [name for name in settings if name not in known]
        require(not unknown, f"There is no setting {listing(unknown)}. There are: {listing(known)}.")
        return cls(**settings)


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Settings):
    model_name: str = setting("xlnet", "The name that the model is served under.")
    port: int = setting(8500, "The gRPC port.")
    rest_port: int = setting(8501, "The REST port.")
    host: str = setting("127.0.0.1", "The address to listen on. 0.0.0.0 is all, with TF Serving if it is installed.")
    max_request_mb: float = setting(4.0, "The largest request that the built-in server takes.")


@dataclass(frozen=True, kw_only=True)
class ClientOptions(Settings):
    server: str = setting(f"localhost:{ServerOptions.port}", "HOST:PORT for gRPC, or http://HOST:PORT for REST.")
    version: int | None = setting(None, "The model version. By default the newest.")
    batch_size: int = setting(32, "Rows in a request.")
    timeout: float = setting(60.0, "Seconds for a request, with its retries.")
    retries: int = setting(3, "Retries when the server is busy or cannot be reached.")
