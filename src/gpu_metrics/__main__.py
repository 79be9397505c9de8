from gpu_metrics.cli.main import main

main()
