"""python train.py {fit,validate,test,predict} --config configs/finetune/mini.yaml ..."""

from seqknobs_lab.main import main

if __name__ == "__main__":
    main()
