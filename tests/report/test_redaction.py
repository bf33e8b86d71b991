import pytest

from stoker.redaction import redact


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("s3://key:a/b+c@bucket/x.tar", "s3://***@bucket/x.tar"),
        ("at postgres://me:p@ss@db:5432/x, then", "at postgres://***@db:5432/x, then"),
        ("https://ghp_abc@host/x", "https://***@host/x"),
        ("'https://host/a.jpg?X-Sig=abc&e=1'", "'https://host/a.jpg?X-Sig=***&e=***'"),
        ("retries with url: /a.jpg?sig=abc (Caused", "retries with url: /a.jpg?sig=*** (Caused"),
        ('{"Authorization": "Basic abc"}', '{"Authorization": "***"}'),
        ("got hunter22, hydra123 and from-env", "got ***, *** and ***"),
        ("http://host:80/a@2x.png", None),
        ("https://host/@me/a.png", None),
        ("photos/what?/a@b.jpg", None),
        ("bert-base has no category", None),
    ],
)
def test_credentials_go_and_the_rest_stays(monkeypatch, text, clean):
    words = "--db-password hunter22 wandb.api_key=hydra123 --tokenizer bert-base --key category"
    monkeypatch.setattr("sys.argv", ["train.py", *words.split()])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-env")
    assert redact(text) == (clean or text)
