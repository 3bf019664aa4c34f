"""GenD (Yermakov, Cech, Matas and Fritz, WACV 2026): CLIP's image tower with tuned LayerNorms, on stills."""

from dfpipe.detector.hub import HubFile

AUTHORS_FILE = HubFile(
    repository="yermandy/GenD_CLIP_L_14",
    name="model.safetensors",
    revision="891ce014a0308386c4d7d25b3dcf436a22db5504",
    sha256="d76f0bdfd74a29fe1b1c1b84a80ac92486993e426878e8c7a3944281fbb96833",
    num_bytes=1_215_928_160,
    terms="Its licence is MIT. It was trained on FaceForensics++, whose own terms are non-commercial.",
)
