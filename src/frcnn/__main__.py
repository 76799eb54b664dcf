from frcnn.cli import main

raise SystemExit(main())
