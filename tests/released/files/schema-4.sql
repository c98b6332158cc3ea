-- The same rows, each with its checksum.
PRAGMA application_id = 1635022190;
PRAGMA user_version = 4;
CREATE TABLE code (
  code_digest TEXT NOT NULL, pack_digest TEXT NOT NULL, pack BLOB NOT NULL,
  UNIQUE (code_digest, pack_digest)) STRICT;
CREATE TABLE measurements (
  run INTEGER REFERENCES runs, problem INTEGER REFERENCES names, shape INTEGER REFERENCES names,
  schedule INTEGER REFERENCES names, code_digest INTEGER REFERENCES names, splits INTEGER, status TEXT,
  baseline INTEGER, samples INTEGER, median_us REAL, spread REAL, error REAL, detail TEXT, contract TEXT,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (run, problem, shape, schedule, code_digest, splits, status, baseline, samples, median_us,
               spread, error, detail, contract)) STRICT, WITHOUT ROWID;
INSERT INTO "measurements" VALUES(1,1,2,3,4,0,'wrong',0,0,0.0,0.0,0.0,'a cause','',320677195624300288);
INSERT INTO "measurements" VALUES(1,1,2,5,6,0,'fault',0,0,0.0,0.0,0.0,'a cause','',184767085238178738);
INSERT INTO "measurements" VALUES(1,1,2,7,8,0,'hang',0,0,0.0,0.0,0.0,'a cause','',1009599334655962927);
INSERT INTO "measurements" VALUES(1,1,2,9,2,0,'uncompiled',0,0,0.0,0.0,0.0,'a cause','',664815703008903444);
INSERT INTO "measurements" VALUES(1,1,2,10,11,0,'checked',0,0,0.0,0.0,0.002,'','',146739174711623411);
INSERT INTO "measurements" VALUES(1,1,12,10,11,8,'timed',1,9,20.0,0.02,0.0,'','',610120563900165915);
INSERT INTO "measurements" VALUES(1,1,12,10,11,16,'verified',0,9,12.5,0.01,0.002,'','',724091608591661715);
INSERT INTO "measurements" VALUES(1,13,2,14,15,0,'differs',0,0,0.0,0.0,0.0,'a tab	and a
line','v1-gfx942-fp16-192-128',273288724851480735);
INSERT INTO "measurements" VALUES(2,1,12,10,11,4,'verified',1,1,5.0,0.0,0.002,'','',552483506164615063);
CREATE TABLE names (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE) STRICT;
INSERT INTO "names" VALUES(1,'dtype=bf16,head_dim=128,head_dim_v=128,kv=paged,page_size=16,causal=1');
INSERT INTO "names" VALUES(2,'');
INSERT INTO "names" VALUES(3,'bad 1');
INSERT INTO "names" VALUES(4,'485f0bcc7f271880a8c7f100eb245d7e');
INSERT INTO "names" VALUES(5,'bad 2');
INSERT INTO "names" VALUES(6,'df7faa8dfecc39ae0a14ee191ed15d69');
INSERT INTO "names" VALUES(7,'bad 3');
INSERT INTO "names" VALUES(8,'83d835122c67f0e11513e448f3d31669');
INSERT INTO "names" VALUES(9,'bad 4');
INSERT INTO "names" VALUES(10,'first');
INSERT INTO "names" VALUES(11,'0115ed5c866235d7ab971240763426cd');
INSERT INTO "names" VALUES(12,'batch=1,heads_q=32,heads_kv=8,seqlen_q=1,seqlen_kv=4096');
INSERT INTO "names" VALUES(13,'dtype=fp16,cache=e4m3fnuz,head_dim=192,head_dim_v=128,kv=paged,page_size=544,layout=vectorized,causal=0,corner=top-left,window_left=30,window_right=7,sink_tokens=4,chunk=64,key_mask=1,tree_mask=1,softcap=1,alibi=1,bias=fp32,sinks=1,numerics=invariant');
INSERT INTO "names" VALUES(14,'second');
INSERT INTO "names" VALUES(15,'099c96274847941912090391dee4ed3e');
CREATE TABLE runs (
  id INTEGER PRIMARY KEY, name TEXT NOT NULL, arch TEXT NOT NULL, compute_units INTEGER NOT NULL,
  model TEXT NOT NULL, driver TEXT NOT NULL, compiler TEXT NOT NULL, source TEXT NOT NULL,
  UNIQUE (name, arch, compute_units, model, driver, compiler, source)) STRICT;
INSERT INTO "runs" VALUES(1,'2026-01-01T00:00:00.000Z-00000000','gfx942',304,'a model','a driver','a compiler','measured');
INSERT INTO "runs" VALUES(2,'2026-01-02T00:00:00.000Z-00000001','gfx942',304,'a model','a driver','a compiler','estimated');
