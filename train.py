"""python train.py {fit,validate,test,predict} --config configs/finetune/mini.yaml ..."""

from seqknobs.cli.main import main

if __name__ == "__main__":
    main()
