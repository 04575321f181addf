from omni_nb.cli import main

raise SystemExit(main())
