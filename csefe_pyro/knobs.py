import json, os
K = dict(part=0.5, nothing=0.5, w_part=1.0, w_nothing=1.0, shares=1, gains=1, vec=1, closed_f=1, eta=1.0, pseudo=0.5, curve_lr=3.0,
         z=2.0, fewest=100, lines=512, nz=1.0, mem=0.1, mom=0.75, hor=0.25, last=0.5, last_lr=0.5, stiff=10.0, dprec=1.0, nprec=1.0, precond=0, loose=0.5, cols=2000000, amt=0.5, every=1.6, first=45, nlines=256, plines=0, se=1.0, up=4, total=0, frail=1.2, smooth=4.0, launch=1, skip="", refresh=60)
K.update(json.loads(os.environ.get("KNOBS", "{}")))
