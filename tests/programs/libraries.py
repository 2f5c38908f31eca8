"""Training libraries, used as their own manuals show. None of this knows of snug."""

import tempfile

import torch


def hugging_face_trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=256, n_head=4))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50000, (24, 256))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=3,
            bf16=True,
            report_to=[],
            save_strategy="no",
            skip_memory_metrics=False,
        )
        metrics = Trainer(model, arguments, train_dataset=rows).train().metrics
    assert metrics["train_mem_gpu_peaked_delta"] > 1 << 28


def lightning():
    import lightning
    from lightning.pytorch.callbacks import DeviceStatsMonitor
    from lightning.pytorch.loggers import CSVLogger
    from models import transformer

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = transformer(layers=2)

        def training_step(self, batch):
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    batches = torch.utils.data.DataLoader(
        torch.randint(8000, (32, 128)), 8, num_workers=1, pin_memory=True
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator="gpu",
            devices=1,
            max_epochs=2,
            logger=CSVLogger(folder),
            callbacks=[DeviceStatsMonitor()],
            log_every_n_steps=1,
            enable_checkpointing=False,
        )
        trainer.fit(Module(), batches)
    assert trainer.global_step == 8 and torch.cuda.max_memory_allocated() > 1 << 27


def monai():
    from monai.inferers import sliding_window_inference
    from monai.losses import DiceLoss
    from monai.networks.nets import UNet

    torch.backends.cudnn.benchmark = True
    model = UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2).cuda()
    optimizer, dice = torch.optim.Adam(model.parameters()), DiceLoss(sigmoid=True)
    for depth in (160, 250):
        for _ in range(2):
            volume = torch.randn(4, 1, 96, 96, 96).cuda()
            dice(model(volume), volume.expand(-1, 2, -1, -1, -1) > 0).backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            whole = torch.randn(1, 1, depth, 256, 256).cuda()
            assert sliding_window_inference(whole, 96, 4, model).shape == (1, 2, depth, 256, 256)
    assert torch.cuda.max_memory_allocated() > 1 << 28
